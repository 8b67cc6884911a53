from dataclasses import dataclass


@dataclass
class Epochs:
    step: object
    batch_size: object
    seed: object
