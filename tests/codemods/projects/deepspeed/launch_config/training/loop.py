import torch


def fit(model, steps):
    data = torch.Generator().manual_seed(model.global_rank)
    while model.global_steps < steps:
        x = torch.randn(model.train_micro_batch_size_per_gpu(), model.width, generator=data)
        loss = (model(x.to(model.device)) - 3 * x[:, :1]).square().mean()
        model.backward(loss)
        if model.is_gradient_accumulation_boundary():
            print(model.global_steps, model.get_lr(), model.train_batch_size())
        model.step()
