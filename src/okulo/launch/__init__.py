"""Where a job runs: here, on workers, as copies in local processes, or on Ray."""
