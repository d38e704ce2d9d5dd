from collections.abc import Mapping

import torch

class Kernel:
    @property
    def fields(self) -> dict[str, torch.dtype | None]: ...
    def run(
        self, fields: Mapping[str, torch.Tensor | int | None], threads: int, device: int, stream: int, /
    ) -> None: ...

backends: dict[str, dict[tuple[str, torch.dtype], Kernel]]
cuda_note: str

def prefer_huge_pages(address: int, size: int, /) -> None: ...
