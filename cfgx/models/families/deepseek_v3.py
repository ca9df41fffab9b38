"""DeepSeek-V3: the parameters of DeepSeek-V2. Its router's correction is a buffer, and is not trained."""

from . import deepseek_v2

FAMILY = deepseek_v2.FAMILY._replace(model_type="deepseek_v3", class_name="DeepseekV3ForCausalLM")
