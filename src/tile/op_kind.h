#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace tilefuse::tile {

/// The ops of TTIR and four of our own. Operands, results and regions are those of the TTIR op
/// of the same name; comments give the attributes, and whatever differs.
enum class OpKind : uint8_t {
  // Sources.
  Constant,  ///< "value": int64_t (sign-extended; an I1 is 0 or 1) or double. Tiles are splats.
  Poison,
  ProgramId,    ///< "axis"
  NumPrograms,  ///< "axis"
  MakeRange,    ///< "start", "end"

  // Our own, which only the CPU back end takes.
  Extent,   ///< (I64 length >= 0), "id". Defines run-time extent `id` for the ops it dominates.
  Iota,     ///< "axis". An I64 tile that holds each element's index along that axis.
  Strided,  ///< (pointer, one I64 stride per axis). The tile of pointers base + sum(i * stride).

  // Integer arithmetic.
  AddI,
  SubI,
  MulI,
  DivSI,
  DivUI,
  RemSI,
  RemUI,
  CeilDivSI,
  AndI,
  OrI,
  XorI,
  ShlI,
  ShrSI,
  ShrUI,
  MinSI,
  MinUI,
  MaxSI,
  MaxUI,
  AbsI,
  MulHiUI,
  CmpI,  ///< "predicate": an IntPredicate

  // Float arithmetic. With "tf.rounded", an AddF, SubF or MulF is never part of a multiply-add.
  AddF,
  SubF,
  MulF,
  DivF,
  RemF,
  NegF,
  AbsF,
  Fma,
  MinimumF,
  MaximumF,
  MinNumF,
  MaxNumF,
  ClampF,  ///< "propagateNan": 0 or 1
  PreciseDivF,
  ApproxDivF,
  PreciseSqrt,
  Exp,
  Exp2,
  Log,
  Log2,
  Sin,
  Cos,
  Sqrt,
  Rsqrt,
  Erf,
  Floor,
  Ceil,
  CmpF,    ///< "predicate": a FloatPredicate
  Extern,  ///< tt.extern_elementwise. "symbol": a libdevice name, such as "__nv_tanhf".

  Select,  ///< The condition is a single I1, or a tile of the result's shape.

  // Conversions.
  ExtSI,
  ExtUI,
  TruncI,
  ExtF,
  TruncF,
  SIToFP,
  UIToFP,
  FPToSI,
  FPToUI,
  FpToFp,  ///< "rounding", if it narrows: "rtne" or "rtz"
  Bitcast,
  IntToPtr,
  PtrToInt,

  // Shapes.
  Splat,
  Unsplat,
  Broadcast,
  Reshape,
  Cat,
  Join,
  Split,
  ExpandDims,  ///< "axis"
  Trans,       ///< "order": a list

  // Memory.
  AddPtr,
  Load,         ///< (pointer [, mask [, other]]). "isVolatile", if it is.
  Store,        ///< (pointer, value [, mask])
  Prefetch,     ///< (tile of pointers). A hint for the CPU, whose pointers may lead anywhere.
  AtomicRmw,    ///< (pointer, value [, mask]). "op", "sem" and "scope": TTIR's words, as strings.
  AtomicCas,    ///< (pointer, expected, value). "sem", "scope"
  AtomicLoad,   ///< (pointer [, mask]). "sem", "scope"
  AtomicStore,  ///< (pointer, value [, mask]). "sem", "scope"
  AtomicPoll,   ///< (pointer, expected [, timeout in nanoseconds]). "sem", "scope"
  Barrier,
  GridDependencyWait,
  GridDependencyLaunch,

  // Whole tiles.
  Dot,
  /// Our own, for the CPU: the product of two matrices in memory, of any size. (pointer, row stride
  /// and column stride of a; the same of b; depth), in I64. One stride of each is the constant 1.
  /// Only for speed: "rows" and "columns" of the register block, and "likelyRows" of the result.
  Product,
  /// (a [, scale of a], b [, scale of b], c). "lhsScale" and "rhsScale" are present with their
  /// operands. "lhs" and "rhs": formats such as "e2m1". "lhs_k_pack" and "rhs_k_pack", if 0.
  DotScaled,
  Histogram,  ///< (values [, mask])
  Reduce,     ///< "axis". One region, whose block takes all left operands, then all right ones.
  Scan,       ///< "axis", "reverse". A region as for Reduce.
  Gather,     ///< "axis"
  MapElementwise,  ///< "pack". The block takes that many elements of each operand in turn.

  // Control.
  For,  ///< (lower, upper, step, initial values...). The block takes the counter, then the values.
  While,
  If,  ///< Always has both regions.
  Condition,
  Yield,   ///< Ends the regions of For, While, If, Reduce, Scan and MapElementwise alike.
  Branch,  ///< Like CondBranch, it only leads to later blocks.
  CondBranch,
  Return,
  Call,  ///< "callee"

  // Diagnostics.
  Assert,  ///< (condition), "message". Optional "error": the ErrorKind that a CPU launch raises.
  Assume,
  Print,  ///< "prefix", "hex", "isSigned": a list

  /// An op that is only carried through to Triton, such as inline PTX or a descriptor access. It
  /// may read and write anything. "name": its TTIR name. "text", unless it is in MLIR's generic
  /// form: what follows the name, with a lone `%` for each operand.
  Opaque,
};

/// In MLIR's numbering.
enum class IntPredicate : uint8_t { Eq, Ne, Slt, Sle, Sgt, Sge, Ult, Ule, Ugt, Uge };
enum class FloatPredicate : uint8_t {
  False,
  Oeq,
  Ogt,
  Oge,
  Olt,
  Ole,
  One,
  Ord,
  Ueq,
  Ugt,
  Uge,
  Ult,
  Ule,
  Une,
  Uno,
  True,
};

struct OpInfo {
  std::string_view name;  ///< In TTIR, such as "arith.addf".
  bool elementwise;       ///< Each result element depends on the operands' elements at its index.
  bool reads;             ///< Memory, not counting the ops in its regions.
  bool writes;            ///< Memory, or has another effect that keeps it alive and in order.
  bool terminator;
  /// If not 0, the op takes this many operands, all of its result's type.
  int uniform_arity;
  bool on_floats;  ///< Whether that type holds floats rather than integers.
  /// What follows the name in TTIR, in the notation of tile/text/syntax.h. Empty for ops that are
  /// written in MLIR's generic form, or by code of their own.
  std::string_view syntax;
};

const OpInfo& info(OpKind kind);
std::optional<OpKind> op_named(std::string_view name);

}  // namespace tilefuse::tile
