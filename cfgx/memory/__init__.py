"""What a job holds on each GPU and each host."""
