MICRO=4
cat > zero.json <<JSON
{
  "train_micro_batch_size_per_gpu": $MICRO,
  "gradient_accumulation_steps": 2,
  "fp16": {"enabled": true, "initial_scale_power": 8},
  "zero_optimization": {"stage": 3}
}
JSON
deepspeed --num_nodes 1 --num_gpus 2 train.py --deepspeed_config zero.json
