"""Log a few measures after each epoch of a Hugging Face Trainer."""

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments

from gapbench.measures import evaluate


class LogMeasures(TrainerCallback):
    def __init__(self, trainer, names):
        self.trainer, self.names = trainer, names

    def on_epoch_end(self, args, state, control, model, train_dataloader, **_):
        table = evaluate(model, train_dataloader, measures=self.names, budget=0.1)
        self.trainer.log(table["value"].to_dict())


if __name__ == "__main__":
    torch.manual_seed(0)
    sentences = [{"input_ids": ids, "labels": int(ids[0] > 9)} for ids in torch.randint(1, 20, (64, 6))]
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = BertForSequenceClassification(BertConfig(vocab_size=20, **sizes))
    settings = TrainingArguments("trained", num_train_epochs=2, learning_rate=0.01, save_strategy="no", use_cpu=True)
    trainer = Trainer(network, settings, train_dataset=sentences)
    trainer.add_callback(LogMeasures(trainer, ["margin", "cdnv"]))
    trainer.train()
    print("Epochs with a margin:", [entry["epoch"] for entry in trainer.state.log_history if "margin" in entry])
