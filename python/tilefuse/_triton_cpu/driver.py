from triton.backends.driver import DriverBase


class CpuDriver(DriverBase):
    @classmethod
    def is_active(cls) -> bool:
        return False

    map_python_to_cpp_type = get_current_target = get_active_torch_device = get_benchmarker = None
