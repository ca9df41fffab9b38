"""The corrections of a stock model, on the real Transformers classes."""

import subprocess

import pytest

from cfgx.codegen.versions import TODAY

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]

CHECKS = """
import copy
from transformers import DeepseekV3Config, DeepseekV3ForCausalLM

torch.manual_seed(0)
config = DeepseekV3Config(
    vocab_size=32, hidden_size=16, moe_intermediate_size=8, num_hidden_layers=1, first_k_dense_replace=0,
    num_attention_heads=2, num_key_value_heads=2, n_routed_experts=8, num_experts_per_tok=2, n_group=1,
    topk_group=1, q_lora_rank=8, kv_lora_rank=8, initializer_range=0.2,
)
stock, tokens = DeepseekV3ForCausalLM(config), torch.tensor([[3, 5]])
corrected = copy.deepcopy(stock)
run_idle_experts(corrected)
outputs = [model(input_ids=tokens, labels=tokens) for model in (stock, corrected)]
for output in outputs:
    output.loss.backward()
assert torch.equal(outputs[0].logits, outputs[1].logits)
assert any(p.grad is None for p in stock.parameters())
assert all(p.grad is not None for p in corrected.parameters())

exact = stock.model.rotary_emb.inv_freq.clone()
keep_rope_in_fp32(corrected, "cpu")
assert not torch.equal(stock.bfloat16().model.rotary_emb.inv_freq.float(), exact)
assert torch.equal(corrected.bfloat16().model.rotary_emb.inv_freq, exact)
"""


def test_idle_experts_get_gradients_and_rope_keeps_its_frequencies(framework_python):
    subprocess.run([framework_python, "-c", TODAY.template("corrections").text + CHECKS], check=True)
