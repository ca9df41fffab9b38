parallel = {"tensor": {"size": 2, "mode": "1d"}}
gradient_accumulation = 2
clip_grad_norm = 0.01
