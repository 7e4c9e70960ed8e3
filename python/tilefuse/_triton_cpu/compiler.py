from triton.backends.compiler import BaseBackend, GPUTarget


class CpuBackend(BaseBackend):
    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return False

    hash = parse_options = add_stages = load_dialects = get_module_map = None
