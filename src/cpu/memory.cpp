#include "cpu/memory.h"

#include <algorithm>
#include <cstdlib>

namespace tilefuse::cpu {
namespace {

Ty stored_type(Ty type) { return type.bits == 1 ? kI8.with_lanes(type.lanes) : type; }

Val to_stored(Val value) {
  return value.type().bits == 1 ? convert(value, kI8, Sign::Unsigned) : value;
}

Val from_stored(Val value, Ty type) { return type.bits == 1 ? differ(value, 0) : value; }

bool has_masked_moves(const Target& target, Ty element) {
  return target.has("avx512bw") || (target.has("avx2") && element.bits >= 32);
}

bool has_gathers(const Target& target, Ty element) {
  return target.has("avx512bw") && element.bits >= 32;
}

/// The address of lane 0, and whether the other lanes follow it in memory.
std::pair<Val, Val> test_consecutive(const Lanes& pointers, Ty element) {
  Code& code = pointers.value.code();
  const int bytes = element.element_bytes();
  if (pointers.first) return {pointers.first, equal(pointers.step, bytes)};
  if (pointers.is_uniform()) return {pointers.value, code.boolean(false)};
  if (pointers.offsets) {
    const Val start = code.extract(pointers.offsets, 0);
    return {code.offset(pointers.base, convert(start, kI64) * bytes),
            code.all(equal(pointers.offsets, code.iota(pointers.offsets.type()) + start))};
  }
  const Val addresses = bitcast(pointers.value, kI64);
  const Val expected = code.iota(addresses.type()) * bytes + code.extract(addresses, 0);
  return {code.extract(pointers.value, 0), code.all(equal(addresses, expected))};
}

Val lane_address(const Lanes& pointers, Ty element, int lane) {
  Code& code = pointers.value.code();
  if (pointers.first) return code.offset(pointers.first, pointers.step * lane);
  if (!pointers.offsets) return code.extract(pointers.value, lane);
  const Val offset = convert(code.extract(pointers.offsets, lane), kI64);
  return code.offset(pointers.base, offset * element.element_bytes());
}

/// Runs `body` for each lane that is on, with the lane's number and address.
void for_active_lanes(const Lanes& pointers, Val mask, const std::function<void(Val, Val)>& body) {
  Code& code = mask.code();
  const Val bits = convert(code.mask_bits(mask), kI64, Sign::Unsigned);
  code.loop(code.index(0), code.index(mask.lanes()), 1, [&](Val lane) {
    code.when(differ((bits >> lane) & 1, 0), [&] {
      body(lane, pointers.first ? code.offset(pointers.first, pointers.step * lane)
                                : code.extract(pointers.value, lane));
    });
  });
}

Val load_some(Ty type, const Lanes& pointers, Val mask, Val other) {
  Code& code = mask.code();
  const Val result = code.stack(type);
  code.store(other, result);
  for_active_lanes(pointers, mask, [&](Val lane, Val address) {
    code.store(code.load(type.element(), address),
               code.offset(result, lane * type.element_bytes()));
  });
  return code.load(type, result);
}

Val gather_all(Ty type, const Lanes& pointers) {
  Code& code = pointers.value.code();
  Val result = code.zero(type);
  for (int lane = 0; lane < type.lanes; ++lane) {
    result =
        code.insert(result, code.load(type.element(), lane_address(pointers, type, lane)), lane);
  }
  return result;
}

/// Lanes that are `step` elements apart, from one load that skips what is between them.
Val load_spaced(Ty type, Val first, int step, Val mask, Val other) {
  Code& code = mask.code();
  const int start = std::min(step, 0) * (type.lanes - 1);
  std::vector<int> places(type.lanes);
  std::vector<int> owners(static_cast<size_t>(std::abs(step)) * type.lanes, type.lanes);
  for (int lane = 0; lane < type.lanes; ++lane) {
    places[lane] = lane * step - start;
    owners[places[lane]] = lane;
  }
  const Val wanted = code.splat(mask, type.lanes);
  const Val wide = code.masked_load(code.offset(first, start * type.element_bytes()),
                                    code.shuffle(wanted, code.zero(wanted.type()), owners),
                                    code.zero(type.with_lanes(static_cast<int>(owners.size()))));
  return select(mask, code.shuffle(wide, wide, places), other);
}

/// Lanes that all lie within one vector's worth of memory, as in resizing an image, are picked from
/// a load of that. It reads more than they do, so it must be in a page that one of them is in.
Val load_if_near(Ty type, const Lanes& pointers, Val mask, Val other,
                 const std::function<Val()>& otherwise) {
  constexpr int kPageBytes = 4096;
  Code& code = mask.code();
  const Val offsets = pointers.offsets;
  const Val least = min(code.extract(offsets, 0), code.extract(offsets, type.lanes - 1));
  const Val places = offsets - least;
  const Val start = code.offset(pointers.base, convert(least, kI64) * type.element_bytes());
  const Val is_near =
      code.any(mask) & code.all(below_unsigned(places, type.lanes) | ~mask) &
      ((bitcast(start, kI64) & (kPageBytes - 1)) <= kPageBytes - type.lanes * type.element_bytes());
  const auto pick = [&] {
    const Val window = code.load(type, start);
    const Val picks = convert(places, type.as_int().element()) & (type.lanes - 1);
    Val picked = code.zero(type);
    // LLVM makes one permutation of these.
    for (int lane = 0; lane < type.lanes; ++lane) {
      picked = code.insert(picked, code.extract(window, code.extract(picks, lane)), lane);
    }
    return select(mask, picked, other);
  };
  return code.choose(is_near, pick, otherwise);
}

/// `mask` is a vector, or true.
Val load_anywhere(Ty type, const Lanes& pointers, Val mask, Val other) {
  Code& code = mask.code();
  const bool masked = mask.is_vector();
  const auto [first, is_consecutive] = test_consecutive(pointers, type);
  const auto whole = [&, first = first] { return code.load(type, first); };
  const auto scattered = [&] { return gather_all(type, pointers); };

  // On AMD's, loading the lanes one by one is faster, unless each needs a branch.
  if (has_gathers(code.target(), type) && (masked || !code.target().is_amd())) {
    return code.choose(
        is_consecutive,
        [&, first = first] { return masked ? code.masked_load(first, mask, other) : whole(); },
        [&] { return code.masked_load(pointers.value, code.splat(mask, type.lanes), other); });
  }
  const auto partial = [&] { return load_some(type, pointers, mask, other); };
  if (masked && has_masked_moves(code.target(), type)) {
    return code.choose(
        is_consecutive, [&, first = first] { return code.masked_load(first, mask, other); },
        [&] { return code.choose(code.all(mask), scattered, partial); });
  }
  return code.choose(
      code.all(mask),
      [&, is_consecutive = is_consecutive] {
        return code.choose(is_consecutive, whole, scattered);
      },
      partial);
}

/// `mask` is a vector, or true.
Val load_vector(Ty type, const Lanes& pointers, Val mask, Val other) {
  constexpr int64_t kLongestStep = 4;
  const Target& target = mask.code().target();
  const auto anywhere = [&] { return load_anywhere(type, pointers, mask, other); };
  if (!has_masked_moves(target, type)) return anywhere();

  const int64_t bytes = pointers.first ? pointers.step.known().value_or(0) : 0;
  const int64_t step = bytes / type.element_bytes();
  if (bytes % type.element_bytes() == 0 && step != 0 && step != 1 &&
      std::abs(step) <= kLongestStep) {
    return load_spaced(type, pointers.first, static_cast<int>(step), mask, other);
  }
  const bool permutes = (type.bits == 32 || type.bits == 16) && type.lanes >= 8 &&
                        type.lanes * type.element_bytes() <= target.vector_bytes();
  return pointers.offsets && permutes ? load_if_near(type, pointers, mask, other, anywhere)
                                      : anywhere();
}

/// `mask` is a vector, or true.
void store_vector(const Lanes& pointers, Val value, Val mask) {
  Code& code = mask.code();
  const Ty type = value.type();
  const std::pair<Val, Val> test = test_consecutive(pointers, type);
  const Val first = test.first;
  const Val is_consecutive = test.second;
  const auto scatter_all = [&] {
    for (int lane = 0; lane < type.lanes; ++lane) {
      code.store(code.extract(value, lane), lane_address(pointers, type, lane));
    }
  };
  const auto store_some = [&] {
    for_active_lanes(pointers, mask, [&](Val lane, Val address) {
      code.store(code.extract(value, lane), address);
    });
  };
  // A masked store is several times slower than a plain one on some processors.
  code.when(
      code.all(mask),
      [&] { code.when(is_consecutive, [&] { code.store(value, first); }, scatter_all); },
      [&] {
        code.when(
            is_consecutive & code.boolean(has_masked_moves(code.target(), type)),
            [&] { code.masked_store(value, first, mask); }, store_some);
      });
}

}  // namespace

Val load_lanes(Ty element, const Lanes& pointers, Val mask, Val other, bool is_volatile) {
  Code& code = mask.code();
  const Ty type = stored_type(element).with_lanes(pointers.value.lanes());
  other = to_stored(other);
  if (pointers.is_uniform()) {
    const Val loaded = code.choose(
        code.any(mask), [&] { return code.load(type, pointers.value, is_volatile); },
        [&] { return other.is_vector() ? code.zero(type) : other; }, Odds::Likely);
    const bool done = !mask.is_vector() && !other.is_vector();
    return from_stored(done ? loaded : select(mask, loaded, other), element);
  }
  other = code.splat(other, type.lanes);
  if (mask.is_vector()) return from_stored(load_vector(type, pointers, mask, other), element);
  const auto load = [&] { return load_vector(type, pointers, code.boolean(true), other); };
  return from_stored(code.choose(mask, load, [&] { return other; }, Odds::Likely), element);
}

void store_lanes(const Lanes& pointers, Val value, Val mask) {
  Code& code = mask.code();
  const int lanes = std::max({pointers.value.lanes(), value.lanes(), mask.lanes()});
  value = code.splat(to_stored(value), lanes);
  if (mask.is_vector()) return store_vector(pointers, value, mask);
  const auto store = [&] {
    lanes == 1 ? code.store(value, pointers.value)
               : store_vector(pointers, value, code.boolean(true));
  };
  code.when(mask, store, {}, Odds::Likely);
}

void stream_lanes(const Lanes& pointers, Val value) {
  Code& code = value.code();
  const auto plain = [&] { store_lanes(pointers, value, code.boolean(true)); };
  const Val stored = code.splat(to_stored(value), pointers.value.lanes());
  const int element = stored.type().element_bytes();
  const int alignment = std::min(element * stored.lanes(), code.target().vector_bytes());
  constexpr int kShortestVector = 16;
  if (!pointers.first || pointers.step.known() != element || alignment < kShortestVector) {
    return plain();
  }
  code.when(
      equal(bitcast(pointers.first, kI64) & (alignment - 1), 0),
      [&] { code.stream(stored, pointers.first, alignment); }, plain);
}

Val load_scratch(Ty type, Val address) {
  return from_stored(address.code().load(stored_type(type), address), type);
}

void store_scratch(Val value, Val address, Val mask) {
  Code& code = address.code();
  value = to_stored(value);
  if (mask && mask.known() != 1) value = select(mask, value, code.load(value.type(), address));
  code.store(value, address);
}

Val map_lanes(const Vals& operands, Ty result, const std::function<Val(const Vals&)>& body) {
  int lanes = 1;
  for (const Val operand : operands) lanes = std::max(lanes, operand.lanes());
  if (lanes == 1) return body(operands);

  Code& code = operands[0].code();
  Vals spilled;
  for (const Val operand : operands) {
    spilled.push_back(code.stack(stored_type(operand.type()).with_lanes(lanes)));
    store_scratch(code.splat(operand, lanes), spilled.back());
  }
  const Val results = code.stack(stored_type(result).with_lanes(lanes));
  code.loop(code.index(0), code.index(lanes), 1, [&](Val lane) {
    Vals elements;
    for (size_t i = 0; i < operands.size(); ++i) {
      const Ty type = operands[i].type().element();
      elements.push_back(load_scratch(type, code.offset(spilled[i], lane * type.element_bytes())));
    }
    store_scratch(body(elements), code.offset(results, lane * result.element_bytes()));
  });
  return load_scratch(result.with_lanes(lanes), results);
}

}  // namespace tilefuse::cpu
