"""Emit LLVM vector code through Python's operators, for loops that LLVM cannot auto-vectorize."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from pathkin.compute.cpu import get_cpu_features
from pathkin.compute.numba_compat import cgutils, types

_I8, _I16, _I32, _I64 = (ir.IntType(bits) for bits in (8, 16, 32, 64))
_LLVM_TYPES = {"i16": _I16, "i32": _I32, "i64": _I64, "f32": ir.FloatType(), "f64": ir.DoubleType()}


def _make_operator(
    integer_opcode: str, float_opcode: str, *predicate: str
) -> Callable[[IRValue, Any], IRValue]:
    def apply_operator(self: IRValue, other: Any) -> IRValue:
        left, right = self.broadcast_operands(other)
        emit_instruction = getattr(
            self.builder, integer_opcode if self.is_integer else float_opcode
        )
        return IRValue(self.builder, emit_instruction(*predicate, left, right))

    return apply_operator


class IRValue:
    """A scalar or a vector. A scalar operand is broadcast to the lanes of a vector operand."""

    def __init__(self, builder: Any, llvm_value: Any) -> None:
        self.builder = builder
        self.llvm_value = llvm_value
        self.lane_count: int = getattr(llvm_value.type, "count", 0)
        self.element_type = llvm_value.type.element if self.lane_count else llvm_value.type
        self.is_integer = isinstance(self.element_type, ir.IntType)

    __add__ = _make_operator("add", "fadd")
    __mul__ = _make_operator("mul", "fmul")
    __sub__ = _make_operator("sub", "fsub")
    __floordiv__ = _make_operator("sdiv", "")
    __truediv__ = _make_operator("", "fdiv")
    __and__ = _make_operator("and_", "")
    __xor__ = _make_operator("xor", "")
    __lshift__ = _make_operator("shl", "")
    __rshift__ = _make_operator("ashr", "")
    __lt__ = _make_operator("icmp_signed", "fcmp_ordered", "<")
    __gt__ = _make_operator("icmp_signed", "fcmp_ordered", ">")
    is_equal = _make_operator("icmp_signed", "fcmp_ordered", "==")

    def broadcast_operands(self, other: Any) -> tuple[Any, Any]:
        """Return this value and `other` as LLVM values of one type."""
        if not isinstance(other, IRValue):
            other = IRValue(self.builder, self.element_type(other))
        lane_count = max(self.lane_count, other.lane_count)
        left, right = self.broadcast_lanes(lane_count), other.broadcast_lanes(lane_count)
        return left.llvm_value, right.llvm_value

    def broadcast_lanes(self, lane_count: int) -> IRValue:
        if self.lane_count == lane_count:
            return self
        single_lane = self.builder.insert_element(
            ir.VectorType(self.element_type, 1)(None), self.llvm_value, _I32(0)
        )
        return IRValue(self.builder, single_lane).shuffle_lanes([0] * lane_count)

    def shuffle_lanes(self, lane_indices: Sequence[int], other: IRValue | None = None) -> IRValue:
        """Select `lane_indices` from the concatenation of this vector and `other`."""
        mask = ir.VectorType(_I32, len(lane_indices))(list(lane_indices))
        return IRValue(
            self.builder,
            self.builder.shuffle_vector(self.llvm_value, (other or self).llvm_value, mask),
        )

    def select_where(self, condition: IRValue, false_value: Any) -> IRValue:
        true_value = self.broadcast_lanes(max(self.lane_count, condition.lane_count))
        return IRValue(
            self.builder,
            self.builder.select(condition.llvm_value, *true_value.broadcast_operands(false_value)),
        )

    def compute_max(self, other: Any) -> IRValue:
        return self.select_where(self > other, other)

    def compute_min(self, other: Any) -> IRValue:
        return self.select_where(self < other, other)

    def to_bitmask(self) -> IRValue:
        """Convert a boolean vector of fewer than 64 lanes to an int64 with one bit per lane."""
        bits = self.builder.bitcast(self.llvm_value, ir.IntType(self.lane_count))
        return IRValue(self.builder, self.builder.zext(bits, _I64))

    def reduce_lanes(
        self, combine: Callable[[IRValue, IRValue], IRValue], lane_count: int = 0
    ) -> IRValue:
        """Combine the vector's halves until `lane_count` lanes remain; 0 gives a scalar."""
        if self.lane_count == lane_count:
            return self
        if self.lane_count == 1:
            return IRValue(self.builder, self.builder.extract_element(self.llvm_value, _I32(0)))
        half = self.lane_count // 2
        low_half = self.shuffle_lanes(range(half))
        high_half = self.shuffle_lanes(range(half, self.lane_count))
        return combine(low_half, high_half).reduce_lanes(combine, lane_count)

    def to_type(self, type_name: str) -> IRValue:
        """Convert integers to the wider integer or float type `type_name`."""
        target_type = _LLVM_TYPES[type_name]
        if self.lane_count:
            target_type = ir.VectorType(target_type, self.lane_count)
        convert = self.builder.sitofp if type_name == "f32" else self.builder.sext
        return IRValue(self.builder, convert(self.llvm_value, target_type))

    def bitcast_vector(self, type_name: str, lane_count: int) -> IRValue:
        target_type = ir.VectorType(_LLVM_TYPES[type_name], lane_count)
        return IRValue(self.builder, self.builder.bitcast(self.llvm_value, target_type))

    def call_intrinsic(self, name: str, *operands: IRValue) -> IRValue:
        """Call an LLVM intrinsic that returns this value's type."""
        return IRValue(
            self.builder, _emit_call(self.builder, name, self.llvm_value.type, self, *operands)
        )

    def add_product(self, a: IRValue, b: IRValue) -> IRValue:
        """Return `self + a * b`, as a fused multiply-add if the CPU has one."""
        return a.call_intrinsic(f"llvm.fmuladd.v{self.lane_count}f32", b, self)


def _emit_call(builder: Any, name: str, result_type: Any, *operands: IRValue) -> Any:
    signature = ir.FunctionType(result_type, [operand.llvm_value.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, signature, name)
    return builder.call(function, [operand.llvm_value for operand in operands])


class IRPointer:
    """A pointer to an array's elements, with flat indices and no bounds checks."""

    def __init__(self, builder: Any, pointer: Any, shape: Sequence[IRValue] = ()) -> None:
        self.builder = builder
        self.pointer = pointer
        self.shape = shape

    def offset_pointer(self, index: IRValue | int) -> IRPointer:
        offset = index.llvm_value if isinstance(index, IRValue) else _I64(index)
        return IRPointer(self.builder, self.builder.gep(self.pointer, [offset]))

    def __getitem__(self, index: IRValue | int) -> IRValue:
        return IRValue(self.builder, self.builder.load(self.offset_pointer(index).pointer))

    def load_vector(self, index: IRValue | int, lane_count: int) -> IRValue:
        vector_type = ir.VectorType(self.pointer.type.pointee, lane_count)
        pointer = self.builder.bitcast(self.offset_pointer(index).pointer, vector_type.as_pointer())
        return IRValue(self.builder, self.builder.load(pointer, align=1))

    def __setitem__(self, index: IRValue | int, value: IRValue) -> None:
        pointer = self.builder.bitcast(
            self.offset_pointer(index).pointer, value.llvm_value.type.as_pointer()
        )
        self.builder.store(value.llvm_value, pointer, align=1)

    def prefetch_element(self, index: IRValue | int, level: int = 1) -> None:
        """Prefetch the element at `index` into cache `level`. An out-of-bounds index is safe."""
        address = self.builder.bitcast(self.offset_pointer(index).pointer, _I8.as_pointer())
        arguments = (address, _I32(0), _I32(4 - level), _I32(1))
        values = (IRValue(self.builder, llvm_value) for llvm_value in arguments)
        _emit_call(self.builder, "llvm.prefetch.p0", ir.VoidType(), *values)


class IRVariable:
    """A mutable value in a stack slot, which LLVM promotes to a register."""

    def __init__(self, initial_value: IRValue) -> None:
        self._builder = initial_value.builder
        self._slot = cgutils.alloca_once_value(initial_value.builder, initial_value.llvm_value)

    @property
    def value(self) -> IRValue:
        return IRValue(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, new_value: IRValue) -> None:
        self._builder.store(new_value.llvm_value, self._slot)


class IREmitter:
    """Emits control flow and constants, and exposes the features of the target CPU."""

    def __init__(self, context: Any, builder: Any) -> None:
        self._context = context
        self._builder = builder
        self.lane_count, self.register_count, self._has_vnni = get_cpu_features()

    def wrap_argument(self, numba_type: Any, llvm_value: Any) -> Any:
        """Wrap a scalar as `IRValue`, an array as `IRPointer` and a named tuple as a namespace."""
        builder = self._builder
        if isinstance(numba_type, types.Array):
            array = self._context.make_array(numba_type)(self._context, builder, llvm_value)
            shape = [IRValue(builder, size) for size in cgutils.unpack_tuple(builder, array.shape)]
            return IRPointer(builder, array.data, shape)
        if isinstance(numba_type, types.containers.BaseNamedTuple):
            members = map(
                self.wrap_argument,
                numba_type,
                cgutils.unpack_tuple(builder, llvm_value),
                strict=True,
            )
            return SimpleNamespace(**dict(zip(numba_type.fields, members, strict=True)))
        if isinstance(numba_type, types.Integer):
            llvm_value = self._context.cast(builder, llvm_value, numba_type, types.int64)
        return IRValue(builder, llvm_value)

    def make_constant(self, value: float, type_name: str = "i64", lane_count: int = 0) -> IRValue:
        return IRValue(self._builder, _LLVM_TYPES[type_name](value)).broadcast_lanes(lane_count)

    def make_lane_indices(self, lane_count: int) -> IRValue:
        return IRValue(self._builder, ir.VectorType(_I64, lane_count)(list(range(lane_count))))

    def make_variable(self, initial_value: IRValue) -> IRVariable:
        return IRVariable(initial_value)

    def allocate_stack_array(self, type_name: str, length: int) -> IRPointer:
        return IRPointer(
            self._builder, cgutils.alloca_once(self._builder, _LLVM_TYPES[type_name], length)
        )

    @contextmanager
    def build_loop(
        self, start: IRValue | int, stop: IRValue | int, step: IRValue | int = 1
    ) -> Iterator[IRValue]:
        """Emit a loop over `range(start, stop, step)` that is neither unrolled nor vectorized."""
        builder, module = self._builder, self._builder.module
        start, stop = (
            bound if isinstance(bound, IRValue) else self.make_constant(bound)
            for bound in (start, stop)
        )
        index = IRVariable(start)
        with self.build_if(start < stop):
            body_block, exit_block = builder.append_basic_block(), builder.append_basic_block()
            builder.branch(body_block)
            builder.position_at_end(body_block)
            yield index.value
            index.value += step
            branch = builder.cbranch((index.value < stop).llvm_value, body_block, exit_block)
            builder.position_at_end(exit_block)
        # LLVM requires the first operand of loop metadata to be the node itself.
        properties = (["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", _I32(1)])
        nodes = [module.add_metadata(loop_property) for loop_property in properties]
        hints = ir.MDValue(module, nodes, name=str(len(module.metadata)))
        hints.operands = (hints, *nodes)
        branch.set_metadata("llvm.loop", hints)

    @contextmanager
    def build_if(self, condition: IRValue) -> Iterator[None]:
        with self._builder.if_then(condition.llvm_value):
            yield

    def iter_switch_cases(self, value: IRValue, cases: Sequence[int]) -> Iterator[int]:
        """Emit a switch on `value`. The body of the caller's `for` is emitted once per case."""
        builder = self._builder
        exit_block = builder.append_basic_block()
        switch = builder.switch(value.llvm_value, exit_block)
        for case in cases:
            block = builder.append_basic_block()
            switch.add_case(value.llvm_value.type(case), block)
            builder.position_at_end(block)
            yield case
            builder.branch(exit_block)
        builder.position_at_end(exit_block)

    def add_byte_products(self, total: IRValue, unsigned: IRValue, signed: IRValue) -> IRValue:
        """Add to each 32-bit lane of `total` the dot product of the operands' four bytes in it."""
        lane_count = total.lane_count
        if self._has_vnni:
            return total.call_intrinsic(
                f"llvm.x86.avx512.vpdpbusd.{32 * lane_count}", unsigned, signed
            )
        # LLVM lowers this pattern to the multiply-add of 16-bit pairs that most CPUs have.
        unsigned_pairs = unsigned.bitcast_vector("i16", 2 * lane_count)
        signed_pairs = signed.bitcast_vector("i16", 2 * lane_count)
        even, odd = range(0, 2 * lane_count, 2), range(1, 2 * lane_count, 2)
        low_bytes = unsigned_pairs & 255, (signed_pairs << 8) >> 8
        high_bytes = (unsigned_pairs >> 8) & 255, signed_pairs >> 8
        for left, right in (low_bytes, high_bytes):
            products = left.to_type("i32") * right.to_type("i32")
            total += products.shuffle_lanes(even) + products.shuffle_lanes(odd)
        return total
