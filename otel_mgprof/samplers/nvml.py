"""One GPU's counters, from NVML. Which of them exist depends on the card, the driver and MIG."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pynvml

from otel_mgprof import schema
from otel_mgprof.export.readings import Attributes, Metric, Reading
from otel_mgprof.samplers.counters import Counters
from otel_mgprof.samplers.gpm import PerformanceMonitor

UTILIZATION = Metric(schema.GPU_UTILIZATION, "1", "Share of time in which any kernel ran")
BANDWIDTH = Metric(schema.GPU_MEMORY_BANDWIDTH, "1", "Share of time in which memory was read or written")
MEMORY = Metric(schema.GPU_MEMORY_USAGE, "By", "GPU memory in use, by all processes")
MEMORY_LIMIT = Metric(schema.GPU_MEMORY_LIMIT, "By", "GPU memory in all")
TEMPERATURE = Metric(schema.GPU_TEMPERATURE, "Cel", "Temperature of the die")
POWER = Metric(schema.GPU_POWER, "W", "Power draw")
POWER_LIMIT = Metric(schema.GPU_POWER_LIMIT, "W", "Enforced power limit")
ENERGY = Metric(schema.GPU_ENERGY, "J", "Energy used", "counter")
SM_CLOCK = Metric(schema.GPU_SM_CLOCK, "Hz", "SM clock")
SM_CLOCK_LIMIT = Metric(schema.GPU_SM_CLOCK_LIMIT, "Hz", "Highest SM clock")
MEMORY_CLOCK = Metric(schema.GPU_MEMORY_CLOCK, "Hz", "Memory clock")
THROTTLED = Metric(schema.GPU_THROTTLED, "1", "Share of samples in which this reason held the clocks down")
PCIE = Metric(schema.GPU_PCIE_IO, "By", "PCIe traffic", "counter")
NVLINK = Metric(schema.GPU_NVLINK_IO, "By", "NVLink payload, over all links", "counter")

# Bits of nvmlClocksEventReasons. The others, such as idleness, cost a job nothing.
THROTTLE_REASONS = {"power_cap": 0x4, "hw_slowdown": 0x8, "thermal": 0x20 | 0x40, "power_brake": 0x80}
PCIE_FIELDS = {"transmit": pynvml.NVML_FI_DEV_PCIE_COUNT_TX_BYTES, "receive": pynvml.NVML_FI_DEV_PCIE_COUNT_RX_BYTES}
NVLINK_FIELDS = {
    "transmit": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX,
    "receive": pynvml.NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX,
}
ALL_LINKS = 0xFFFFFFFF
GPM_SHARES = {
    pynvml.NVML_GPM_METRIC_SM_UTIL: Metric(schema.GPU_SM_ACTIVITY, "1", "Share of SMs that were busy"),
    pynvml.NVML_GPM_METRIC_SM_OCCUPANCY: Metric(schema.GPU_SM_OCCUPANCY, "1", "Active warps, of the most possible"),
    pynvml.NVML_GPM_METRIC_ANY_TENSOR_UTIL: Metric(schema.GPU_TENSOR_ACTIVITY, "1", "Share of time in tensor cores"),
    pynvml.NVML_GPM_METRIC_DRAM_BW_UTIL: Metric(schema.GPU_DRAM_ACTIVITY, "1", "Share of peak memory bandwidth"),
}
GPM_PCIE_RATES = {pynvml.NVML_GPM_METRIC_PCIE_TX_PER_SEC: "transmit", pynvml.NVML_GPM_METRIC_PCIE_RX_PER_SEC: "receive"}

Query = Callable[[], Iterator[Reading]]


class Gpu:
    def __init__(self, handle: Any, uuid: str) -> None:
        self._handle = handle
        self._device: Attributes = ((schema.HW_ID, uuid),)
        self._counters = Counters()
        self._monitor = PerformanceMonitor(handle, [*GPM_SHARES, *GPM_PCIE_RATES])
        self._has_pcie_rates = False
        self._top_mhz = 0
        self._queries: list[Query] = [
            self._utilization, self._memory, self._temperature, self._power, self._power_limit, self._energy,
            self._clocks, self._clock_limit, self._throttling, self._nvlink, self._gpm, self._pcie,
        ]  # fmt: skip

    def sample(self) -> Iterator[Reading]:
        for query in list(self._queries):
            try:
                yield from query()
            except pynvml.NVMLError as error:
                if error.value in (pynvml.NVML_ERROR_NOT_SUPPORTED, pynvml.NVML_ERROR_FUNCTION_NOT_FOUND):
                    self._queries.remove(query)

    def close(self) -> None:
        self._monitor.close()

    def _utilization(self) -> Iterator[Reading]:
        percent = pynvml.nvmlDeviceGetUtilizationRates(self._handle)
        yield Reading(UTILIZATION, percent.gpu / 100, self._device)
        yield Reading(BANDWIDTH, percent.memory / 100, self._device)

    def _memory(self) -> Iterator[Reading]:
        memory = pynvml.nvmlDeviceGetMemoryInfo(self._handle)
        yield Reading(MEMORY, memory.used, self._device)
        yield Reading(MEMORY_LIMIT, memory.total, self._device)

    def _temperature(self) -> Iterator[Reading]:
        degrees = self._ask("nvmlDeviceGetTemperatureV", "nvmlDeviceGetTemperature", pynvml.NVML_TEMPERATURE_GPU)
        yield Reading(TEMPERATURE, degrees, self._device)

    def _power(self) -> Iterator[Reading]:
        yield Reading(POWER, pynvml.nvmlDeviceGetPowerUsage(self._handle) / 1000, self._device)

    def _power_limit(self) -> Iterator[Reading]:
        yield Reading(POWER_LIMIT, pynvml.nvmlDeviceGetEnforcedPowerLimit(self._handle) / 1000, self._device)

    def _energy(self) -> Iterator[Reading]:
        millijoules = pynvml.nvmlDeviceGetTotalEnergyConsumption(self._handle)
        yield self._counters.observe(ENERGY, millijoules / 1000, self._device)

    def _clocks(self) -> Iterator[Reading]:
        for metric, clock in ((SM_CLOCK, pynvml.NVML_CLOCK_SM), (MEMORY_CLOCK, pynvml.NVML_CLOCK_MEM)):
            yield Reading(metric, pynvml.nvmlDeviceGetClockInfo(self._handle, clock) * 1e6, self._device)

    def _clock_limit(self) -> Iterator[Reading]:
        # It never changes, and asking takes 2 ms.
        self._top_mhz = self._top_mhz or pynvml.nvmlDeviceGetMaxClockInfo(self._handle, pynvml.NVML_CLOCK_SM)
        yield Reading(SM_CLOCK_LIMIT, self._top_mhz * 1e6, self._device)

    def _throttling(self) -> Iterator[Reading]:
        active = self._ask("nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons")
        for reason, bits in THROTTLE_REASONS.items():
            yield Reading(THROTTLED, 1 if active & bits else 0, (*self._device, (schema.THROTTLE_REASON, reason)))

    def _nvlink(self) -> Iterator[Reading]:
        for direction, kibibytes in self._fields(NVLINK_FIELDS, ALL_LINKS):
            yield self._counters.observe(NVLINK, kibibytes * 1024, self._towards(direction))

    def _gpm(self) -> Iterator[Reading]:
        seconds, values = self._monitor.since_last_call()
        for metric_id, value in values.items():
            if metric_id in GPM_SHARES:
                yield Reading(GPM_SHARES[metric_id], value / 100, self._device, seconds)
            else:
                self._has_pcie_rates = True
                yield self._counters.add(PCIE, value * 2**20 * seconds, self._towards(GPM_PCIE_RATES[metric_id]))

    def _pcie(self) -> Iterator[Reading]:
        # Second best, as these counters can wrap more than once between samples. The throughput call blocks 20 ms.
        if not self._has_pcie_rates:
            for direction, count in self._fields(PCIE_FIELDS, 0):
                yield self._counters.observe(PCIE, count, self._towards(direction), wraps_at=2**32)

    def _fields(self, fields: dict[str, int], scope: int) -> Iterator[tuple[str, int]]:
        answers = pynvml.nvmlDeviceGetFieldValues(self._handle, [(field, scope) for field in fields.values()])
        for direction, answer in zip(fields, answers, strict=True):
            if answer.nvmlReturn == pynvml.NVML_SUCCESS:
                narrow = answer.valueType == pynvml.NVML_VALUE_TYPE_UNSIGNED_INT
                yield direction, answer.value.uiVal if narrow else answer.value.ullVal

    def _ask(self, function: str, former_name: str, *arguments: int) -> int:
        """Older drivers and bindings have only the former function, which CUDA 14 removes."""
        with suppress(AttributeError, pynvml.NVMLError_FunctionNotFound):
            return int(getattr(pynvml, function)(self._handle, *arguments))
        return int(getattr(pynvml, former_name)(self._handle, *arguments))

    def _towards(self, direction: str) -> Attributes:
        return (*self._device, (schema.DIRECTION, direction))
