#include "cpu/libdevice.h"

#include <map>

#include "cpu/math.h"
#include "support/error.h"

namespace tilefuse::cpu {

Val call_libdevice(Context& context, const tile::Op& op, const Vals& operands) {
  std::string name = op.attrs.text("symbol").substr(5);
  if (operands[0].type().element() == kF32) name.pop_back();
  if (name == "rsqrt") return math::rsqrt(operands[0]);
  (void)context;
  return call_libm(name, operands);
}

}  // namespace tilefuse::cpu
