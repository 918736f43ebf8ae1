"""A MoE layer whose experts multiply by a vector, and what it must give in plain torch."""

import torch

from python.reference import Scene, assert_rounded, random

TOKENS = 24


class ScalingLayer:
    """One step of it. Every rank has as many tokens, as the trainers require."""

    def __init__(self, rank, seed, tokens=TOKENS):
        self.scene = Scene(rank, seed, tokens=[tokens] * rank.world)
        self.own_experts = slice(rank.rank * self.scene.local, (rank.rank + 1) * self.scene.local)
        self.all_vectors = random(seed + 1, self.scene.experts, self.scene.hidden).float()
        self.all_y_gradients = random(seed + 2, rank.world, tokens, self.scene.hidden)
        self.x, self.topk_idx, self.weights = self.scene.inputs()
        self.vectors, self.y_gradient = rank.put(
            self.all_vectors[self.own_experts], self.all_y_gradients[rank.rank]
        )
        self.leaves = [each.requires_grad_() for each in (self.x, self.weights, self.vectors)]

    def experts(self, rows, counts):
        """`rows` are grouped by expert, and may have a spare tail. Nothing waits for the device."""
        ends = counts.to(rows.device).cumsum(0)
        owners = torch.bucketize(torch.arange(len(rows), device=rows.device), ends, right=True)
        return (rows * self.vectors[owners.clamp(max=len(ends) - 1)]).bfloat16()

    def check_output(self, y):
        assert_rounded(y.detach(), self._reference()[0], ulps=4)

    def check_with_gradients(self, y):
        """An expert's gradient is right only if each row meets its own gradient in backward."""
        self.check_output(y)
        y.backward(self.y_gradient)
        for leaf, due in zip(self.leaves, self._reference()[1:], strict=True):
            assert_rounded(leaf.grad.bfloat16(), due, ulps=4)

    def _reference(self):
        """This rank's output, and the gradients of `leaves`."""
        scene = self.scene
        choices = torch.stack(scene.choices)
        x, weights, vectors = (
            each.float().clone().requires_grad_()
            for each in (torch.stack(scene.xs), torch.stack(scene.weights), self.all_vectors)
        )
        with torch.enable_grad():
            y = x * (vectors[choices] * (weights * (choices >= 0))[..., None]).sum(2)
        y.backward(self.all_y_gradients.float())
        own = scene.rank
        return y[own].detach(), x.grad[own], weights.grad[own], vectors.grad[self.own_experts]
