CONFIG=${CONFIG:-offload.json}
deepspeed --include localhost:0,1 \
  train.py --deepspeed_config "$CONFIG"
