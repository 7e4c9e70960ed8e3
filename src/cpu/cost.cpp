#include "cpu/cost.h"

namespace tilefuse::cpu {

using namespace tile;

int cost_of(const Analysis& analysis, const Op& op) {
  const Value result = op.results[0];
  if (analysis.is_view(op) || analysis.is_affine(result)) return 0;
  switch (op.kind) {
    case OpKind::Load: {
      const Index index = natural_index(analysis.type(result).shape);
      const int inner = static_cast<int>(loop_shape(analysis.type(result).shape).size()) - 1;
      const auto slope = inner < 0 ? 0 : analysis.slope(op.operands[0], index, inner);
      return slope == 0 || slope == 1 ? 2 : 10;
    }
    case OpKind::Bitcast:
    case OpKind::Reshape: return 0;
    case OpKind::CmpI:
    case OpKind::AndI:
      return analysis.is_symbolic(result) && analysis.type(result).scalar == Scalar::I1 ? 0 : 1;
    case OpKind::DivF:
    case OpKind::PreciseDivF:
    case OpKind::Sqrt:
    case OpKind::PreciseSqrt:
    case OpKind::TruncF:
    case OpKind::FpToFp:
    case OpKind::MulHiUI: return 5;
    case OpKind::DivSI:
    case OpKind::DivUI:
    case OpKind::RemSI:
    case OpKind::RemUI:
    case OpKind::Rsqrt:
    case OpKind::Gather: return 10;
    case OpKind::RemF:
    case OpKind::Exp:
    case OpKind::Exp2:
    case OpKind::Log:
    case OpKind::Log2:
    case OpKind::Sin:
    case OpKind::Cos:
    case OpKind::Erf:
    case OpKind::Extern: return 16;
    default: return 1;
  }
}

bool is_addressing(const Analysis& analysis, const Op& op) {
  switch (op.kind) {
    case OpKind::Strided:
    case OpKind::AddPtr:
    case OpKind::AddI:
    case OpKind::SubI:
    case OpKind::MulI:
    case OpKind::ExtSI:
    case OpKind::CmpI:
    case OpKind::AndI: return true;
    case OpKind::Bitcast: return analysis.type(op.results[0]).is_pointer();
    default: return analysis.is_view(op);
  }
}

}  // namespace tilefuse::cpu
