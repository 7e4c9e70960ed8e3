#include "tile/op_kind.h"

#include <array>
#include <unordered_map>

namespace tilefuse::tile {
namespace {

enum Trait : uint8_t { kPure = 0, kElementwise = 1, kReads = 2, kWrites = 4, kTerminator = 8 };
constexpr int kReadsAndWrites = kReads | kWrites;

struct Row {
  OpKind kind;
  OpInfo info;
};

constexpr Row op(OpKind kind, std::string_view name, int traits, std::string_view syntax = {}) {
  return {kind,
          {name, (traits & kElementwise) != 0, (traits & kReads) != 0, (traits & kWrites) != 0,
           (traits & kTerminator) != 0, 0, false, syntax}};
}

constexpr std::string_view kUniform = "%* {} : R";
constexpr std::string_view kArithCast = "% {} : T to R";
constexpr std::string_view kUnary = "%* {} : T -> R";
constexpr std::string_view kFunctional = "%* {} : F";
constexpr std::string_view kPassesOn = "{} ( %* : T* )";

constexpr Row on_ints(OpKind kind, std::string_view name, int arity) {
  return {kind, {name, true, false, false, false, arity, false, kUniform}};
}

constexpr Row on_floats(OpKind kind, std::string_view name, int arity,
                        std::string_view syntax = kUniform) {
  return {kind, {name, true, false, false, false, arity, true, syntax}};
}

using enum OpKind;

// To add an op, give it an OpKind and a row here. Unless its operands and result share one type,
// it also needs a case in verify_op.cpp.
constexpr std::array kOps{
    op(Constant, "arith.constant", kPure),
    op(Poison, "ub.poison", kPure, "{} : R"),
    op(ProgramId, "tt.get_program_id", kPure, "$axis=x|y|z {} : R"),
    op(NumPrograms, "tt.get_num_programs", kPure, "$axis=x|y|z {} : R"),
    op(MakeRange, "tt.make_range", kPure, "{} : R"),

    // An Extent has no result, and must stay ahead of the types that name it.
    op(Extent, "tf.extent", kWrites, "% {} : T"),
    op(Iota, "tf.iota", kPure, "{} : R"),
    op(Strided, "tf.strided", kPure, kFunctional),

    on_ints(AddI, "arith.addi", 2),
    on_ints(SubI, "arith.subi", 2),
    on_ints(MulI, "arith.muli", 2),
    on_ints(DivSI, "arith.divsi", 2),
    on_ints(DivUI, "arith.divui", 2),
    on_ints(RemSI, "arith.remsi", 2),
    on_ints(RemUI, "arith.remui", 2),
    on_ints(CeilDivSI, "arith.ceildivsi", 2),
    on_ints(AndI, "arith.andi", 2),
    on_ints(OrI, "arith.ori", 2),
    on_ints(XorI, "arith.xori", 2),
    on_ints(ShlI, "arith.shli", 2),
    on_ints(ShrSI, "arith.shrsi", 2),
    on_ints(ShrUI, "arith.shrui", 2),
    on_ints(MinSI, "arith.minsi", 2),
    on_ints(MinUI, "arith.minui", 2),
    on_ints(MaxSI, "arith.maxsi", 2),
    on_ints(MaxUI, "arith.maxui", 2),
    on_ints(AbsI, "math.absi", 1),
    on_ints(MulHiUI, "tt.mulhiui", 2),
    op(CmpI, "arith.cmpi", kElementwise,
       "$predicate=eq|ne|slt|sle|sgt|sge|ult|ule|ugt|uge , %* {} : T @bool"),

    on_floats(AddF, "arith.addf", 2),
    on_floats(SubF, "arith.subf", 2),
    on_floats(MulF, "arith.mulf", 2),
    on_floats(DivF, "arith.divf", 2),
    on_floats(RemF, "arith.remf", 2),
    on_floats(NegF, "arith.negf", 1),
    on_floats(AbsF, "math.absf", 1),
    on_floats(Fma, "math.fma", 3),
    on_floats(MinimumF, "arith.minimumf", 2),
    on_floats(MaximumF, "arith.maximumf", 2),
    on_floats(MinNumF, "arith.minnumf", 2),
    on_floats(MaxNumF, "arith.maxnumf", 2),
    on_floats(ClampF, "tt.clampf", 3, "%* , propagateNan = $propagateNan=none|all {} : R"),
    on_floats(PreciseDivF, "tt.precise_divf", 2),
    on_floats(ApproxDivF, "tt.approx_divf", 2),
    on_floats(PreciseSqrt, "tt.precise_sqrt", 1),
    on_floats(Exp, "math.exp", 1),
    on_floats(Exp2, "math.exp2", 1),
    on_floats(Log, "math.log", 1),
    on_floats(Log2, "math.log2", 1),
    on_floats(Sin, "math.sin", 1),
    on_floats(Cos, "math.cos", 1),
    on_floats(Sqrt, "math.sqrt", 1),
    on_floats(Rsqrt, "math.rsqrt", 1),
    on_floats(Erf, "math.erf", 1),
    on_floats(Floor, "math.floor", 1),
    on_floats(Ceil, "math.ceil", 1),
    op(CmpF, "arith.cmpf", kElementwise,
       "$predicate=false|oeq|ogt|oge|olt|ole|one|ord|ueq|ugt|uge|ult|ule|une|uno|true , %* {} : T "
       "@bool"),
    op(Extern, "tt.extern_elementwise", kElementwise, kFunctional),

    op(Select, "arith.select", kElementwise, "%* {} : T ( , T ) @same"),

    op(ExtSI, "arith.extsi", kElementwise, kArithCast),
    op(ExtUI, "arith.extui", kElementwise, kArithCast),
    op(TruncI, "arith.trunci", kElementwise, kArithCast),
    op(ExtF, "arith.extf", kElementwise, kArithCast),
    op(TruncF, "arith.truncf", kElementwise, kArithCast),
    op(SIToFP, "arith.sitofp", kElementwise, kArithCast),
    op(UIToFP, "arith.uitofp", kElementwise, kArithCast),
    op(FPToSI, "arith.fptosi", kElementwise, kArithCast),
    op(FPToUI, "arith.fptoui", kElementwise, kArithCast),
    op(FpToFp, "tt.fp_to_fp", kElementwise, "% {} ( , rounding = $rounding ) : T -> R"),
    op(Bitcast, "tt.bitcast", kElementwise, kUnary),
    op(IntToPtr, "tt.int_to_ptr", kElementwise, kUnary),
    op(PtrToInt, "tt.ptr_to_int", kElementwise, kUnary),

    op(Splat, "tt.splat", kPure, kUnary),
    op(Unsplat, "tt.unsplat", kPure, "% {} : T @element"),
    op(Broadcast, "tt.broadcast", kPure, kUnary),
    op(Reshape, "tt.reshape", kPure,
       "% ( allow_reorder !allow_reorder ) ( efficient_layout !efficient_layout ) {} : T -> R"),
    op(Cat, "tt.cat", kPure, kUnary),
    op(Join, "tt.join", kPure, kUnary),
    op(Split, "tt.split", kPure, "% {} : T -> R @same"),
    op(ExpandDims, "tt.expand_dims", kPure, kUnary),
    op(Trans, "tt.trans", kPure, kUnary),

    op(AddPtr, "tt.addptr", kElementwise, "%* {} : T @same , T"),
    op(Load, "tt.load", kReads,
       "%* ( cacheModifier = $cacheModifier ) ( evictionPolicy = $evictionPolicy ) {} : T "
       "@pointee"),
    op(Store, "tt.store", kWrites,
       "%* ( cacheModifier = $cacheModifier ) ( evictionPolicy = $evictionPolicy ) {} : T"),
    op(Prefetch, "tf.prefetch", kWrites, "% {} : T"),
    op(AtomicRmw, "tt.atomic_rmw", kReadsAndWrites, "$op , $sem , $scope , %* {} : F"),
    op(AtomicCas, "tt.atomic_cas", kReadsAndWrites, "$sem , $scope , %* {} : F"),
    op(AtomicLoad, "tt.atomic_load", kReadsAndWrites, "$sem , $scope , %* {} : F"),
    op(AtomicStore, "tt.atomic_store", kWrites, "$sem , $scope , %* {} : T"),
    op(AtomicPoll, "tt.atomic_poll", kReadsAndWrites,
       "$sem , $scope , % , % ( timeout % ) {} : T , T -> R"),
    op(Barrier, "gpu.barrier", kReadsAndWrites, "( $spaces ) {}"),
    op(GridDependencyWait, "tt.grid_dependency_wait", kReadsAndWrites, "{}"),
    op(GridDependencyLaunch, "tt.grid_dependency_launch_dependents", kWrites, "{}"),

    op(Dot, "tt.dot", kPure, "%* ( , inputPrecision = $inputPrecision ) {} : T * T -> R"),
    op(Product, "tf.product", kReads, kFunctional),
    op(DotScaled, "tt.dot_scaled", kPure,
       "% ( scale !lhsScale % ) , % ( scale !rhsScale % ) , % lhs = $lhs rhs = $rhs {} "
       ": T ( , !lhsScale T ) * T ( , !rhsScale T ) -> R"),
    op(Histogram, "tt.histogram", kPure, kUnary),
    op(Reduce, "tt.reduce", kPure),
    op(Scan, "tt.scan", kPure),
    op(Gather, "tt.gather", kPure, "% [ % ] {} : F"),
    op(MapElementwise, "tt.map_elementwise", kPure),

    op(For, "scf.for", kPure),
    op(While, "scf.while", kPure),
    op(If, "scf.if", kPure),
    op(Condition, "scf.condition", kTerminator, "'( % ') {} ( %* : T* )"),
    op(Yield, "scf.yield", kTerminator, kPassesOn),
    op(Branch, "cf.br", kTerminator, "^ {}"),
    op(CondBranch, "cf.cond_br", kTerminator, "% , ^ , ^ {}"),
    op(Return, "tt.return", kTerminator, kPassesOn),
    op(Call, "tt.call", kReadsAndWrites, "&callee '( %* ') {} : F"),

    op(Assert, "tt.assert", kWrites, "% , \"message {} : T"),
    op(Assume, "llvm.intr.assume", kWrites, "% {} : T"),
    op(Print, "tt.print", kWrites, "\"prefix {} ( : %* : T* )"),

    op(Opaque, "tf.opaque", kReadsAndWrites),
};

constexpr bool is_in_order() {
  for (size_t i = 0; i < kOps.size(); ++i) {
    if (static_cast<size_t>(kOps[i].kind) != i) return false;
  }
  return kOps.back().kind == Opaque;
}
static_assert(is_in_order(), "kOps must have one row per OpKind, in the same order");

}  // namespace

const OpInfo& info(OpKind kind) { return kOps[static_cast<size_t>(kind)].info; }

std::optional<OpKind> op_named(std::string_view name) {
  static const auto kByName = [] {
    std::unordered_map<std::string_view, OpKind> names{
        {"tt.reduce.return", Yield},
        {"tt.scan.return", Yield},
        {"tt.map_elementwise.return", Yield},
        {"ttg.barrier", Barrier},
    };
    for (const Row& row : kOps) {
      if (row.kind != Opaque) names.emplace(row.info.name, row.kind);
    }
    return names;
  }();
  const auto found = kByName.find(name);
  return found == kByName.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace tilefuse::tile
