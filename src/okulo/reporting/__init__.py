"""`okulo report`: runs become numbers, and the page, the table and the figures are views of those."""
