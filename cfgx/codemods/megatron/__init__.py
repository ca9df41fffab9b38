"""What the migrations from and to Megatron share."""
