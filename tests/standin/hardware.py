"""The hardware that Colab offers."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Accelerator:
    variant: str
    units_per_hour: float
    # What `nvidia-smi` reports, for a GPU.
    model: str = ""
    memory_mib: int = 0


VARIANTS = ["DEFAULT", "GPU", "TPU"]
ACCELERATORS = {
    "NONE": Accelerator("DEFAULT", 0.08),
    "T4": Accelerator("GPU", 1.07, "Tesla T4", 15360),
    "L4": Accelerator("GPU", 1.54, "NVIDIA L4", 23034),
    "G4": Accelerator("GPU", 8.9, "NVIDIA RTX PRO 6000 Blackwell Server Edition", 97887),
    "A100": Accelerator("GPU", 5.3, "NVIDIA A100-SXM4-40GB", 40960),
    "H100": Accelerator("GPU", 18.0, "NVIDIA H100 80GB HBM3", 81559),
    "V5E1": Accelerator("TPU", 3.0),
    "V6E1": Accelerator("TPU", 4.0),
}
ALWAYS_HIGH_MEMORY = {"L4", "V5E1", "V6E1"}


def units_per_hour(accelerator: str, high_memory: bool) -> float:
    if accelerator == "A100" and high_memory:
        return 7.5
    return ACCELERATORS[accelerator].units_per_hour
