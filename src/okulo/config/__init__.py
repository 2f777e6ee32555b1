"""From a request to a job: resolved settings, and the code that goes with them."""
