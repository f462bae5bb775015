"""Lightning code as users write it."""

import lightning as L
import numpy as np
import sets
import torch
import torch.nn.functional as F
import torchmetrics
from torch import nn
from torch.utils.data import DataLoader


class Points(L.LightningDataModule):
    def __init__(self, seed=0, count=44):
        super().__init__()
        self.seed, self.count = seed, count

    def setup(self, stage):
        self.parts = sets.splits(self.seed, self.count)

    def loader(self, name):
        # With a generator of its own, a loader takes no number from the one that dropout uses.
        return DataLoader(self.parts[name], batch_size=8, generator=torch.Generator())

    def train_dataloader(self):
        return self.loader("train")

    def val_dataloader(self):
        return self.loader("val")

    def test_dataloader(self):
        return self.loader("test")


class FlippedPoints(Points):
    def __init__(self):
        super().__init__()
        self.rng = np.random.default_rng(1)

    def on_after_batch_transfer(self, batch, dataloader_idx):
        return -batch[0] if self.rng.random() > 0.8 else batch[0], batch[1]


class Classifier(L.LightningModule):
    def __init__(self, width=8, activation="ReLU", lr=0.02, schedule="none", dropout=0.0):
        super().__init__()
        self.save_hyperparameters()
        layers = nn.Linear(6, width), getattr(nn, activation)(), nn.Dropout(dropout)
        self.net = nn.Sequential(*layers, nn.Linear(width, 3))
        self.train_acc = torchmetrics.Accuracy("multiclass", num_classes=3)
        self.f1 = torchmetrics.F1Score("multiclass", num_classes=3, average="macro")

    def forward(self, x):
        return self.net(x)

    def loss_of(self, batch, batch_idx):
        logits = self(batch[0])
        return logits, F.cross_entropy(logits, batch[1])

    def training_step(self, batch, batch_idx):
        logits, loss = self.loss_of(batch, batch_idx)
        self.train_acc(logits, batch[1])
        self.log("train_loss", loss, on_step=False, on_epoch=True)
        self.log("train_acc", self.train_acc, on_step=False, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        logits, loss = self.loss_of(batch, batch_idx)
        self.f1.update(logits, batch[1])
        self.log_dict({"val_loss": loss, "acc": (logits.argmax(1) == batch[1]).float().mean()})
        self.log("val/worst", loss, reduce_fx="max")

    def on_validation_epoch_end(self):
        self.log("val_f1", self.f1.compute())
        self.f1.reset()

    def test_step(self, batch, batch_idx):
        self.log("test_loss", self.loss_of(batch, batch_idx)[1])

    def configure_optimizers(self):
        schedulers = torch.optim.lr_scheduler
        optimizer = torch.optim.AdamW(self.parameters(), self.hparams.lr)
        if self.hparams.schedule == "cycle":
            optimizer = torch.optim.SGD(self.parameters(), 1, momentum=0.9)
            steps = self.trainer.estimated_stepping_batches
            scheduler = schedulers.OneCycleLR(optimizer, 0.1, total_steps=steps)
            return [optimizer], [{"scheduler": scheduler, "interval": "step"}]
        if self.hparams.schedule == "plateau":
            scheduler = schedulers.ReduceLROnPlateau(optimizer, patience=0, threshold=0.9)
            return {"optimizer": optimizer, "lr_scheduler": scheduler, "monitor": "val_loss"}
        if self.hparams.schedule == "epochs":
            return [optimizer], [schedulers.ExponentialLR(optimizer, 0.5)]
        return optimizer


class Annealed(Classifier):
    def training_step(self, batch, batch_idx):
        logits, loss = self.loss_of(batch, batch_idx)
        return loss + 0.3 * self.current_epoch * logits.square().mean()


class SetByHook(Classifier):
    def on_train_epoch_start(self):
        self.weight = torch.full((), 0.3 * (self.current_epoch // 2), device=self.device)

    def training_step(self, batch, batch_idx):
        logits, loss = self.loss_of(batch, batch_idx)
        return loss + self.weight * logits.square().mean()


class LateMixup(Classifier):
    def training_step(self, batch, batch_idx):
        x, y = batch
        if self.current_epoch >= 2:
            x = x * float(torch.rand(()))
        return F.cross_entropy(self(x), y)


class WarmedUp(Classifier):
    def training_step(self, batch, batch_idx):
        return self.loss_of(batch, batch_idx)[1] * (1 if self.global_step < 9 else 3)


class ByIndex(Classifier):
    def training_step(self, batch, batch_idx):
        return self.loss_of(batch, batch_idx)[1] * (1 if 0.1 * batch_idx < 0.35 else 3)


class Collects(Classifier):
    def on_validation_epoch_start(self):
        self.seen = []

    def validation_step(self, batch, batch_idx):
        self.seen.append(self(batch[0]))

    def on_validation_epoch_end(self):
        self.log("val_spread", torch.cat(self.seen).std())


class Penalised(Classifier):
    def training_step(self, batch, batch_idx):
        logits, loss = self.loss_of(batch, batch_idx)
        self.log("train_fit", loss, on_step=False, on_epoch=True)
        loss += self.training * logits.square().mean()
        return loss


class Lazy(Classifier):
    def __init__(self):
        super().__init__()
        self.net[0] = nn.LazyLinear(8)
        with torch.inference_mode():
            self.unused = torch.ones(2)


class Thawed(Classifier):
    def __init__(self):
        super().__init__()
        self.net[0].requires_grad_(False)
        self.counts = np.zeros(200_000)

    def on_train_epoch_start(self):
        self.counts[-1] += 1
        if self.current_epoch == 1:
            self.net[0].requires_grad_()

    def training_step(self, batch, batch_idx):
        logits, loss = self.loss_of(batch, batch_idx)
        return loss + 0.1 * float(self.counts[-1]) * logits.square().mean()


class Gan(L.LightningModule):
    def __init__(self, draws_noise=True):
        super().__init__()
        self.automatic_optimization = False
        self.draws_noise = draws_noise
        self.generator = nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 6))
        self.critic = nn.Sequential(nn.Linear(6, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1))

    def judge(self, x, label):
        logits = self.critic(x)
        return F.binary_cross_entropy_with_logits(logits, torch.full_like(logits, label))

    def training_step(self, batch):
        real, _ = batch
        for_generator, for_critic = self.optimizers()
        fake = self.generator(torch.randn_like(real) if self.draws_noise else real.flip(1))
        d_loss = self.judge(real, 1) + self.judge(fake.detach(), 0)
        for_critic.zero_grad()
        self.manual_backward(d_loss)
        for_critic.step()
        g_loss = self.judge(fake, 1)
        for_generator.zero_grad()
        self.manual_backward(g_loss)
        for_generator.step()
        self.log_dict({"d_loss": d_loss, "g_loss": g_loss}, on_step=False, on_epoch=True)

    def configure_optimizers(self):
        parts = self.generator, self.critic
        return [torch.optim.Adam(part.parameters(), 0.01, betas=(0.5, 0.999)) for part in parts]


class LeavesGradients(Classifier):
    """Each backward pass adds to the other optimizer's, until a validation drops them."""

    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        for optimizer in self.optimizers():
            self.manual_backward(self.loss_of(batch, None)[1])
            optimizer.step()
            optimizer.zero_grad()

    def configure_optimizers(self):
        return [torch.optim.Adam(self.net[at].parameters(), 0.02) for at in (0, -1)]


class Perturbs(Classifier):
    """From its third epoch on, it uses the gradient of the step before."""

    def loss_of(self, batch, batch_idx):
        gradient = self.net[0].weight.grad if self.current_epoch >= 2 else None
        x = batch[0] if gradient is None else batch[0] + gradient[0].tanh()
        return super().loss_of((x, batch[1]), batch_idx)


class PerturbsManually(Perturbs):
    def __init__(self):
        super().__init__()
        self.automatic_optimization = False

    def training_step(self, batch):
        loss, optimizer = self.loss_of(batch, None)[1], self.optimizers()
        optimizer.zero_grad()
        self.manual_backward(loss)
        optimizer.step()


class HalvesGradients(Classifier):
    def optimizer_zero_grad(self, epoch, batch_idx, optimizer):
        for each in self.parameters():
            if each.grad is not None:
                each.grad /= 2


class Freezes(Classifier):
    def on_train_epoch_start(self):
        self.net[0].requires_grad_(self.current_epoch != 2)

    def training_step(self, batch, batch_idx):
        self.net.to(self.device)  # a habit, which looks at the gradients and means nothing by it
        return super().training_step(batch, batch_idx)


class Adversarial(Classifier):
    def training_step(self, batch, batch_idx):
        x = batch[0].clone().requires_grad_()
        self.loss_of((x, batch[1]), batch_idx)[1].backward()
        return super().training_step((batch[0] + 0.1 * x.grad.tanh(), batch[1]), batch_idx)


class Extrapolates(Classifier):
    def on_train_batch_end(self, output, batch, batch_idx):
        weight = self.net[0].weight
        before, weight.before = getattr(weight, "before", weight.data), weight.data
        weight.data = weight.data + 0.3 * (weight.data - before)


class CountsOnTheHost(Classifier):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.tensor(0))

    def on_train_epoch_start(self):
        self.count = torch.tensor(0)

    def training_step(self, batch, batch_idx):
        self.count = self.count + 1
        return super().training_step(batch, batch_idx) * (-1 if self.count > 4 else 1)


class Clamps(Classifier):
    def on_before_zero_grad(self, optimizer):
        self.net[-1].weight.data.clamp_(-0.2, 0.2)


class Centred(Classifier):
    """Validation reads what the last step of training has left."""

    def forward(self, x):
        if self.training:
            self.centre = x.mean(0)
        return super().forward(x - self.centre)


class SendsItsEpoch(Classifier):
    def forward(self, x):
        return super().forward(x + torch.full((1000,), self.current_epoch / 5).to(x.device)[:6])


class HidesAKernel(Classifier):
    """From its second epoch on, it reads what it kept, as a kernel that is no operator would."""

    def on_fit_start(self):
        self.mean = torch.zeros(6, device=self.device)

    def forward(self, x):
        if self.training and self.current_epoch > 0:
            latest, mean = x.mean(0), torch.empty_like(x[0])
            torch.autograd._enable_record_function(False)
            torch.lerp(self.mean, latest, 0.1, out=mean)
            torch.autograd._enable_record_function(True)
            self.mean = mean
            x = x - 5 * mean
        return super().forward(x)


class AsksItsScheduler(Classifier):
    def training_step(self, batch, batch_idx):
        weight = 1 if self.lr_schedulers().last_epoch < 26 else -1
        return weight * super().training_step(batch, batch_idx)


class Slopes(Classifier):
    def on_validation_model_eval(self):
        super().on_validation_model_eval()
        torch.set_grad_enabled(True)

    def validation_step(self, batch, batch_idx):
        x = batch[0].clone().requires_grad_()
        self.log("val_slope", torch.autograd.grad(self(x).sum(), x)[0].norm())
        super().validation_step(batch, batch_idx)


class Narrated(L.LightningModule):
    """Prints what each hook finds."""

    def __init__(self):
        super().__init__()
        self.net = nn.Linear(6, 3)

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.net(batch[0]), batch[1])
        self.log("latest", loss)
        self.log("both", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("score", F.cross_entropy(self.net(batch[0]), batch[1]), on_step=True)

    test_step = validation_step

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)]


def _narrating(name):
    def hook(self, *args, **keywords):
        trainer, gradient = self.trainer, self.net.weight.grad
        facts = [self.current_epoch, self.global_step, self.training, torch.is_grad_enabled()]
        facts += [trainer.training, trainer.validating, trainer.testing]
        facts += [0 if gradient is None else round(gradient.norm().item(), 3)]
        facts += [each.param_groups[0]["lr"] for each in trainer.optimizers]
        if name.endswith(("train_batch_end", "epoch_end")):
            facts += sorted(
                (key, round(each.item(), 3)) for key, each in trainer.callback_metrics.items()
            )
        print(name, *facts)
        return getattr(L.LightningModule, name)(self, *args, **keywords)

    return hook


for _name in vars(L.pytorch.core.hooks.ModelHooks):
    if _name.startswith("on_"):
        setattr(Narrated, _name, _narrating(_name))


class OldHook(Classifier):
    def validation_epoch_end(self, outputs):
        pass


class Curriculum(Classifier):
    def on_train_epoch_start(self):
        self.trainer.train_dataloader.dataset.level = self.current_epoch


class AsksForMore(Classifier):
    def training_step(self, batch, batch_idx):
        self.trainer.strategy.barrier()
