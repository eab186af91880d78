"""What every format shares: the request, the seam, the table and results."""
