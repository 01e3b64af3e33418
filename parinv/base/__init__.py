"""What every room needs: errors, ranks, random streams, settings and the roles in the chain."""
