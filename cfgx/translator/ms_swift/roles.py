"""What ms-swift's own arguments do. One that is not listed is taken to affect training."""

from cfgx.translator.reading import Role

ADAPTER_OPTIONS = (
    r"(?:lora|lorap|adalora|boft|vera|fourier|llamapro|reft)_\w+|adapter_(?:act|length)|target_\w+"
    r"|modules_to_save|use_(?:rslora|dora|swift_lora)|init_weights"
)
FREEZING = r"(?:freeze|trainable)_parameters\w*"
TOWERS = r"freeze_(?:llm|vit|aligner)"

ROLES: tuple[tuple[str, Role, str], ...] = (
    (
        r"(?:swanlab|wandb|tensorboard|logging|log)_\w+|no_log_\w+|report_to|acc_strategy|enable_channel_loss"
        r"|channels|ray_exp_name",
        "outside",
        "logging",
    ),
    (
        r"eval_\w+|extra_eval_args|metric(?:_for_best_model)?|greater_is_better|predict_with_generate"
        r"|generation_(?:max_length|num_beams|config)|num_generations_eval|(?:cached_)?val_dataset(?:_shuffle)?",
        "outside",
        "evaluation",
    ),
    (
        r"save(?:_\w+)?|no_save_\w+|output_dir|add_version|create_checkpoint_symlink|safe_serialization"
        r"|max_shard_size|merge_lora|async_save|use_flash_ckpt|use_persistent_ckpt_worker|dist(?:rib_optim|_ckpt)_\w+"
        r"|ckpt_(?:format|fully_parallel_load|assume_constant_structure)|auto_detect_ckpt_format",
        "outside",
        "saving",
    ),
    (r"finetune|no_load_(?:optim|rng)|resume_only_model", "outside", "state"),
    (r"model_(?:type|revision)", "outside", "weights"),
    (
        r"use_hf|hub_token|check_model|local_repo_path|download_mode|ignore_args_error|load_safetensors"
        r"|exit_on_missing_checkpoint|local_rank|ddp_\w+|distributed_\w+|vllm_server_(?!pass)\w+|device_groups",
        "outside",
        "the launch",
    ),
    (
        r"dataset_num_proc|packing_num_proc|load_from_cache_file|lazy_tokenize|dataloader_(?!type)\w+|num_workers"
        r"|attn_impl|experts_impl|vit_attn_impl|attention_backend|use_flash_attn|(?:mlp_)?padding_free"
        r"|(?:vit_)?gradient_checkpointing\w*|use_logits_to_keep|use_liger|device_map|max_memory|use_ray"
        r"|zero_hpz_partition_size|ds3_gather_for_generation|teacher_deepspeed|offload_\w+|sleep_level"
        r"|move_model_batches|vllm_(?:gpu_memory_utilization|\w+_parallel_size|max_num_seqs|enforce_eager|mode)"
        r"|\w+_fusion(?:_impl)?|manual_gc\w*|(?:overlap|align)_\w+|\w+_overlap|batch_p2p_comm|cp_comm_type"
        r"|recompute_\w+|moe_(?:grouped_gemm|token_dispatcher_type|enable_deepep|layer_recompute)"
        r"|decoder_\w+_pipeline_num_layers|account_for_\w+|microbatch_group_size_\w+|use_cpu_initialization"
        r"|nccl_comm_warmup|optimizer_cuda_graph|use_precision_aware_optimizer|bridge_backend",
        "speed",
        "",
    ),
    (
        r"(?:cached_)?dataset|dataset_shuffle|split_dataset_ratio|custom_dataset_info|columns|data_seed|streaming"
        r"|interleave_prob|stopping_strategy|shuffle_buffer_size|strict|model_(?:name|author)|system|\w*template\w*"
        r"|truncation_strategy|packing\w*|max_pixels|norm_bbox|padding_side|response_prefix|\w+_thinking\w*"
        r"|train_dataloader_shuffle|group_by_length|remove_unused_columns|disable_auto_column_mapping",
        "data",
        "data",
    ),
    (r"loss_\w+|\w+_loss(?:_\w+)?|beta|label_smoothing|rlhf_type", "training", "loss"),
)
