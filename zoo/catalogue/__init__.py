"""What plugins offer by name, and the store of published weights."""
