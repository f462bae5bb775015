"""A Hugging Face encoder as users fine-tune it."""

from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification


def with_lora(name):
    model = AutoModelForSequenceClassification.from_pretrained(name)
    config = LoraConfig(task_type="SEQ_CLS", r=4, target_modules=["query", "value"])
    return get_peft_model(model, config)
