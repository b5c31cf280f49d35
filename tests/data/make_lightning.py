"""Makes `lightning/`: a real Lightning job that is killed twice, and resumed from an epoch's checkpoint each time.

Run it with an empty folder as its argument. It needs `lightning` and `tensorboard`; the data is from Lightning 2.6.6.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
import time

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, TensorBoardLogger

LOGGERS = {"events": (TensorBoardLogger, None), "tables": (CSVLogger, None), "one_folder": (TensorBoardLogger, 0)}
ATTEMPTS = ((None, 38), (0, 87), (2, None))
"""The epoch that each is resumed after, and the step at which it is killed. An epoch has 23 steps."""


class Model(lightning.LightningModule):
    killed_at = None

    def __init__(self, lr, width=4):
        super().__init__()
        self.save_hyperparameters()
        self.layer = torch.nn.Linear(width, 1)

    def training_step(self, batch, _):
        if self.global_step == self.killed_at:
            if isinstance(self.logger, TensorBoardLogger):
                self.logger.experiment.flush()
            os.kill(os.getpid(), signal.SIGKILL)
        loss = self.layer(batch).square().mean()
        self.log("train_loss", loss, on_step=True, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.log("val_loss", self.layer(batch).square().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), self.hparams.lr)


def attempt(folder, name, checkpoints, epoch, killed_at):
    torch.seed()
    logger, version = LOGGERS[name]
    model = Model(0.01)
    model.killed_at = killed_at
    trainer = lightning.Trainer(
        logger=logger(folder, name, version=version),
        max_epochs=5,
        log_every_n_steps=5,
        callbacks=[ModelCheckpoint(checkpoints, "{epoch}", save_top_k=-1)],
        enable_progress_bar=False,
    )
    loaders = (torch.utils.data.DataLoader(torch.randn(size, 4), batch_size=2) for size in (46, 8))
    trainer.fit(model, *loaders, ckpt_path=None if epoch is None else f"{checkpoints}/epoch={epoch}.ckpt")


if __name__ == "__main__":
    for name in LOGGERS:
        with tempfile.TemporaryDirectory() as checkpoints:
            for plan in ATTEMPTS:
                process = multiprocessing.get_context("fork").Process(
                    target=attempt, args=(sys.argv[1], name, checkpoints, *plan)
                )
                process.start()
                process.join()
                time.sleep(1.1)  # an event file's name has the second
