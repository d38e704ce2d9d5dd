class Kernel:
    def __call__(
        self, float64: bool, fields: list[int], parallel_for: int, threads: int, device: int, stream: int, /
    ) -> None: ...

backends: dict[str, dict[str, Kernel]]

def prefer_huge_pages(address: int, size: int, /) -> None: ...
