"""Every span, attribute and metric name. The capture side and the analyzer share nothing else."""

SCHEMA_VERSION = 1
SCOPE = "otel_mgprof"

# Resource attributes
SERVICE_NAME = "service.name"
HOST_NAME = "host.name"
PROCESS_ID = "process.pid"
RUN_ID = "mgprof.run.id"
VERSION = "mgprof.schema.version"
RANK = "dl.rank"
WORLD_SIZE = "dl.world_size"

# Spans
STEP = "step"
DATA = "data"
H2D = "h2d"
FORWARD = "forward"
BACKWARD = "backward"
OPTIMIZER = "optimizer"
GRAD_SYNC = "grad_sync"
COMM_WAIT = "comm_wait"
EVAL = "eval"
CHECKPOINT = "checkpoint"
GC = "gc"
COMPILE = "compile"
DEVICE_SYNC = "device_sync"
OUTSIDE_STEPS = "outside_steps"  # holds the stack of a rank that stalls in set-up, or after its last step
PHASES = (
    DATA, H2D, FORWARD, BACKWARD, OPTIMIZER, GRAD_SYNC, COMM_WAIT, EVAL, CHECKPOINT, GC, COMPILE, DEVICE_SYNC,
)  # fmt: skip
WAITS = (GRAD_SYNC, COMM_WAIT)  # the phases that only wait for a collective

ALL_REDUCE = "all_reduce"
ALL_GATHER = "all_gather"
REDUCE_SCATTER = "reduce_scatter"
ALL_TO_ALL = "all_to_all"
BROADCAST = "broadcast"
REDUCE = "reduce"
GATHER = "gather"
SCATTER = "scatter"
BARRIER = "barrier"
SEND = "send"
RECV = "recv"
COLLECTIVES = (
    ALL_REDUCE, ALL_GATHER, REDUCE_SCATTER, ALL_TO_ALL, BROADCAST, REDUCE, GATHER, SCATTER, BARRIER, SEND, RECV,
)  # fmt: skip

# Span attributes
ITERATION = "dl.iteration"
THREAD_ID = "thread.id"
SAMPLES = "mgprof.samples"
TOKENS = "mgprof.tokens"
PROFILED = "mgprof.profiled"  # on a step that ran under torch.profiler
OPEN = "mgprof.open"
STACK = "code.stacktrace"  # on the innermost open span, in the format of `traceback`, innermost frame last
SITE = "mgprof.site"  # CRC-32 of "file:line", so equal on all ranks; SITE_RECORD spells it out
TRANSFER_BYTES = "mgprof.transfer.bytes"  # on H2D and DEVICE_SYNC, where they copy a tensor
COMM_GROUP = "mgprof.comm.group"
COMM_GROUP_SIZE = "mgprof.comm.group_size"
COMM_SEQ = "mgprof.comm.seq"
COMM_PEER = "mgprof.comm.peer"  # the other side of send and recv; the root of a rooted operation
COMM_ASYNC = "mgprof.comm.async"
COMM_BYTES = "mgprof.comm.bytes"
COMM_END_IS_BOUND = "mgprof.comm.end_is_bound"  # completion was seen only at `wait`, and may have been earlier
WAIT_GROUP = "mgprof.wait.group"
WAIT_SEQ = "mgprof.wait.seq"
WAIT_PEER = "mgprof.wait.peer"  # with WAIT_OP, only for send and recv, whose `seq` is per direction
WAIT_OP = "mgprof.wait.op"

# Records are spans of no length and no step that state a fact once, so that it survives any span pipeline.
RUN_RECORD = "mgprof.run"  # may repeat; later attributes replace earlier ones
GROUP_RECORD = "mgprof.group"  # COMM_GROUP, GROUP_RANKS, GROUP_BACKEND, GROUP_DESCRIPTION
SITE_RECORD = "mgprof.site"  # SITE, CODE_FILE, CODE_LINE, CODE_FUNCTION
DROPPED_RECORD = "mgprof.dropped"  # DROPPED_SPANS since the last such record, DROPPED_REASON
THINNED_RECORD = "mgprof.thinned"  # totals of the steps left out since the last such record
END_RECORD = "mgprof.end"  # the process exited by itself; ERROR_TYPE after an uncaught exception
RECORDS = (RUN_RECORD, GROUP_RECORD, SITE_RECORD, DROPPED_RECORD, THINNED_RECORD, END_RECORD)

GROUP_RANKS = "mgprof.group.ranks"  # comma-separated global ranks and inclusive ranges: "0-3,8"
GROUP_BACKEND = "mgprof.group.backend"
GROUP_DESCRIPTION = "mgprof.group.description"
CODE_FILE = "code.file.path"
CODE_LINE = "code.line.number"
CODE_FUNCTION = "code.function.name"
DROPPED_SPANS = "mgprof.dropped.spans"
DROPPED_REASON = "mgprof.dropped.reason"
THINNED_STEPS = "mgprof.thinned.steps"
THINNED_SECONDS = "mgprof.thinned.seconds"
THINNED_SAMPLES = "mgprof.thinned.samples"
ERROR_TYPE = "error.type"

# Attributes of RUN_RECORD
TORCH_VERSION = "mgprof.torch.version"
CLOCK = "mgprof.clock"  # "host", "cuda_events" or "cuda_sync"
NOT_CAPTURED = "mgprof.not_captured"  # what this torch gives no hook for
LOADER_WORKERS = "mgprof.loader.num_workers"
LOADER_BATCH_SIZE = "mgprof.loader.batch_size"
LOADER_PIN_MEMORY = "mgprof.loader.pin_memory"
LOADER_PREFETCH = "mgprof.loader.prefetch_factor"
LOADER_PERSISTENT = "mgprof.loader.persistent_workers"
MODEL_PARAMETERS = "mgprof.model.parameters"
MODEL_PARAMETER_BYTES = "mgprof.model.parameter_bytes"
MODEL_DTYPE = "mgprof.model.dtype"
MODEL_AUTOCAST = "mgprof.model.autocast"  # the autocast dtype, where forward ran under one
MODEL_WRAPPER = "mgprof.model.wrapper"  # "ddp" or "fsdp"
OPTIMIZER_CLASS = "mgprof.optimizer.class"
OP_DTYPE = "mgprof.dtype."  # and a collective's name: the dtype of its largest message in forward or backward
DEVICE_NAME = "mgprof.device.name"
DEVICE_ID = "mgprof.device.id"  # the UUID, as in HW_ID
DEVICE_CAPABILITY = "mgprof.device.capability"
DEVICE_SMS = "mgprof.device.sms"
DEVICE_MEMORY = "mgprof.device.memory"

# Metrics. Utilisations are shares from 0 to 1, sizes are bytes, and counters are cumulative.
HW_ID = "hw.id"
DIRECTION = "network.io.direction"  # "receive" or "transmit"
DISK_DIRECTION = "disk.io.direction"  # "read" or "write"
THROTTLE_REASON = "mgprof.gpu.throttle.reason"  # "power_cap", "hw_slowdown", "thermal" or "power_brake"
GPU_UTILIZATION = "hw.gpu.utilization"
GPU_MEMORY_USAGE = "hw.gpu.memory.usage"
GPU_MEMORY_LIMIT = "hw.gpu.memory.limit"
GPU_PCIE_IO = "hw.gpu.io"  # counter, by DIRECTION
GPU_POWER = "hw.power"  # W
GPU_ENERGY = "hw.energy"  # counter, J
GPU_TEMPERATURE = "hw.temperature"  # °C
GPU_MEMORY_BANDWIDTH = "mgprof.gpu.memory.bandwidth_utilization"
GPU_POWER_LIMIT = "mgprof.gpu.power.limit"  # W
GPU_SM_CLOCK = "mgprof.gpu.clock.sm"  # Hz
GPU_SM_CLOCK_LIMIT = "mgprof.gpu.clock.sm_limit"  # Hz
GPU_MEMORY_CLOCK = "mgprof.gpu.clock.memory"  # Hz
GPU_THROTTLED = "mgprof.gpu.throttled"  # 0 or 1, by THROTTLE_REASON
GPU_NVLINK_IO = "mgprof.gpu.nvlink.io"  # counter, by DIRECTION
GPU_SM_ACTIVITY = "mgprof.gpu.sm.activity"
GPU_SM_OCCUPANCY = "mgprof.gpu.sm.occupancy"
GPU_TENSOR_ACTIVITY = "mgprof.gpu.tensor.activity"
GPU_DRAM_ACTIVITY = "mgprof.gpu.dram.activity"
ALLOCATOR_ALLOCATED = "mgprof.allocator.allocated"
ALLOCATOR_RESERVED = "mgprof.allocator.reserved"
ALLOCATOR_PEAK = "mgprof.allocator.peak"
ALLOCATOR_RETRIES = "mgprof.allocator.retries"  # counter
PROCESS_CPU_TIME = "mgprof.process.cpu.time"  # counter, s
PROCESS_MEMORY = "mgprof.process.memory.resident"
PROCESS_DISK_IO = "mgprof.process.disk.io"  # counter, by DISK_DIRECTION
HOST_CPU_UTILIZATION = "mgprof.host.cpu.utilization"
HOST_MEMORY_USAGE = "mgprof.host.memory.usage"
HOST_MEMORY_LIMIT = "mgprof.host.memory.limit"
HOST_NETWORK_IO = "mgprof.host.network.io"  # counter, by DIRECTION
STEPS_DONE = "mgprof.steps"  # counter
STEP_DURATION = "mgprof.step.duration"  # s, mean since the last sample
STEP_BUSY = "mgprof.step.busy"  # s of STEP_DURATION not blocked on communication; highest on a straggler
SAMPLE_RATE = "mgprof.throughput.samples"  # per second, this rank's
TOKEN_RATE = "mgprof.throughput.tokens"

# Captures in depth are torch.profiler traces in "<trace stem>.profiles/", with these keys at their top level.
PROFILES_SUFFIX = ".profiles"
PROFILE_RUN_ID = "mgprof_run_id"
PROFILE_RANK = "mgprof_rank"
PROFILE_FIRST_STEP = "mgprof_first_step"  # the ITERATION of its first ProfilerStep

# A running job takes a new "<trace stem>.request" as a request for one: {"steps": 3, "ranks": "0,4-7"}, both optional.
PROFILE_REQUEST_SUFFIX = ".request"
PROFILE_RANKS_PATTERN = r"all|[0-9]{1,9}(-[0-9]{1,9})?(,[0-9]{1,9}(-[0-9]{1,9})?)*"
PROFILE_MOST_STEPS = 100  # torch.profiler holds every event in memory
