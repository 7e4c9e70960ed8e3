"""The lines that the fuzzer draws programs from.

`a` and `b` stand for tensors, `d` and `e` for axes, and `k` for a number from -1 to 2.
"""

EXACT = [
    *["{a} + {b}", "{a} - {b}", "{a} * {b}", "torch.maximum({a}, {b})", "{a} + {b} * 2"],
    *["-{a}", "{a}.abs()", "{a}.relu()", "{a} * 3 - 1", "{a}.clamp(-2, 3)", "{a}.clone()"],
    *["{a}.sum({d})", "{a}.sum({d}, keepdim=True)", "{a}.amax({d}, keepdim=True)", "{a}.sum()"],
    *["{a}.sum(({d}, {e}), keepdim=True)", "{a}.amin({d})", "{a}.cumsum({d})"],
    *["{a} - {a}.amax({d}, keepdim=True)", "{a} * {a}.shape[{d}]", "{a} @ {b}.mT"],
    *[
        "{a}.flip({d})",
        "{a}.roll({k}, {d})",
        "{a}.tril({k})",
        "{a}.triu({k})",
        "{a}.repeat(2, 1, 2)",
    ],
    *["torch.cat([{a}, {b}], {d})", "torch.cat([{a}, {a} * 2, {b}, {a}, {a} + 1], {d})"],
    *[
        "torch.stack([{a}, {b}], {d})",
        "F.pad({a}, ({k}, 2), value=3)",
        "F.pad({a}, (1, 0, {k}, 1))",
    ],
    *["torch.full_like({a}, 2)", "{a} + torch.arange({a}.shape[-1], device={a}.device)"],
    *["{a}.to({float})", "{a}.sort({d})[0]", "{a}.contiguous()", "{a}.clamp(-1, 300)"],
]
VIEWS = [
    *["{a}.transpose({d}, {e})", "{a}.unsqueeze({d})", "{a}.flatten()", "{a}.flatten({d}, {e})"],
    *["{a}[1:]", "{a}[..., :-1]", "{a}[..., ::2]", "{a}[:, 1::3]", "{a}.select({d}, -1)"],
    *["{a}.unflatten({d}, (2, -1))", "{a}.unflatten({d}, (-1, 4))", "{a}.reshape(-1, 3)"],
    *["{a}.chunk(2, {d})[-1]", "{a}.expand(3, *{a}.shape)", "{a}.diagonal({k}, {d}, {e})"],
    *["{a}.unfold({d}, 2, 1)", "{a}.reshape({a}.shape[::-1])", "{a}[:0]"],
]
JUMPING = [
    *["{a} > {b}", "{a} == {b}", "torch.where({a} > 0, {a}, {b})", "{a}.masked_fill({b} < 0, 1)"],
    *["{a}.argmax({d})", "{a}.min({d}, keepdim=True)[1]", "({a} > 1).any({d})", "{a}.argmin()"],
    *["{a} // 3", "{a} % 3", "{a}.long().to({integer})"],
    "{a}.index_select({d}, {b}.flatten()[:9].long() % {a}.shape[{d}])",
    "{a}.gather({d}, {b}.long() % {a}.shape[{d}])",
    "{a}[{b}.long() % {a}.shape[0] - 1]",
    "{a}[..., {b}.long() % {a}.shape[-1]]",
    "{a}.scatter_add({d}, {b}.long() % {a}.shape[{d}], {b}.to({a}.dtype))",
]
SMOOTH = [
    *["{a}.float().softmax({d})", "{a}.float().sin()", "{a}.float().mean({d}, keepdim=True)"],
    *["F.layer_norm({a}.float(), {a}.shape[-1:])", "{a}.float().var({d}, correction=0)"],
    *["F.gelu({a}.float())", "{a}.float().log_softmax({d})", "{a}.float() / 3"],
]
MUTATIONS = [
    *["{a}.add_({b}.clone())", "{a}.copy_({b}.clone())", "{a}.mul_(2)", "{a}.fill_(1)"],
    *["{a}[1:] = {a}[:-1].clone()", "{a}[..., 0] = 4", "{a}.copy_({a}.flip({d}))"],
    *["{a}.sub_({a}.amax({d}, keepdim=True))", "{a}[{a} > 1] = 0", "{a}.copy_({a}.mT.clone())"],
    "{a}[torch.arange({a}.shape[0], device={a}.device).flip(0)] = {b}.to({a}.dtype).clone()",
]
# These read under a guard, or at an index other than their own.
MOVING = [
    *["F.pad({a}, (0, 0, {k}, 1))", "F.pad({a}, (1, {k}))", "F.pad({a}, (0, 1, 1, 0, {k}, {k}))"],
    *["F.pad({a}.narrow({d}, -1, 1).movedim({d}, -1), (2, {k})).movedim(-1, {d})"],
    *["F.pad({a}.narrow({d}, 0, 1).movedim({d}, -1), (0, {a}.shape[{d}] - 1)).movedim(-1, {d})"],
    *["F.pad({a}, (1, {k}), mode='reflect')", "F.pad({a}, (2, 1, {k}, 0), mode='replicate')"],
    *["F.pad({a}, (1, 1), mode='circular')", "{a}.roll(({k}, 1), ({d}, {e}))", "{a}.roll({k})"],
    *["torch.cat([{a}, {b}], {d})", "torch.stack([{a}, {b}, {a}], {d})", "{a}.diff(dim={d})"],
    *["torch.cat({a}.split(1, {d})[::-1], {d})", "torch.cat({a}.chunk(2, {d}), {e})"],
    *["torch.stack({a}.unbind({d}), {e})", "{a}.repeat_interleave(2, {d})", "{a}.tile(2, 1)"],
    *["{a}.slice_scatter({b}.narrow({d}, 0, 1), {d}, -1)", "{a}.diag_embed({k}, {d}, {e})"],
    *["{a}.select_scatter({b}.select({d}, 0), {d}, -1)", "{a}.rot90(1, ({d}, {e}))"],
    *["{a}.diagonal_scatter({b}.diagonal({k}, {d}, {e}), {k}, {d}, {e})", "{a}.tril({k})"],
    *["aten.unfold_backward({b}.unfold({d}, 2, 1), {b}.shape, {d}, 2, 1)", "{a}.flip({d})"],
    *["aten.unfold_backward({a}.unfold({d}, 1, 2), {a}.shape, {d}, 1, 2)"],
    *["F.avg_pool2d({a}, 2, 1, 1, divisor_override=1)", "F.max_pool2d({a}, (1, 3), 2, (0, 1))"],
    *["F.unfold({a}, 2, padding=1, stride=2)", "F.interpolate({a}, scale_factor=2)"],
    *["F.fold(F.unfold({a}, 2, padding=1), {a}.shape[-2:], 2, padding=1)"],
]
NARROWING = [
    *["{a}.narrow({d}, 0, 1)", "{a}.narrow({d}, -1, 1)", "{a}.narrow({d}, 1, 2)", "{a}[:1]"],
    *["{a}.squeeze()", "{a}.sum({d}, keepdim=True).expand_as({a})", "{a}.reshape(2, -1)"],
]
# These are library calls, or kernels of their own, that passes merge, turn and fuse into.
CONTRACTING = [
    "F.linear({a}, signs({b}, 3, {a}.shape[-1]), signs({a}, 3))",
    "{a} @ {b}",
    "{a}.mT @ {a}",
    "F.linear({a}, signs({b}, {a}.shape[-1], {a}.shape[-1]))",
    "{a} @ signs({b}, {a}.shape[-1])",
    "F.linear({a}, signs({a}, 4, {a}.shape[-1])) * F.linear({a}, signs({b}, 4, {a}.shape[-1]))",
    "torch.addmm({b}, {a}, {a}.mT, beta={k}, alpha=2)",
    "torch.baddbmm({a}, {b}, {b}.mT, beta={k})",
    "torch.tensordot({a}, {b}, ([{d}], [{e}]))",
    "torch.einsum('...ij,...jk->...ki', {a}, {b})",
    "F.conv1d({a}, signs({b}, 4, {a}.shape[-2], 2), signs({a}, 4), padding=1, dilation=2)",
    "F.conv1d({a}, signs({b}, {a}.shape[-2], 1, 3), padding=2, groups={a}.shape[-2])",
    "F.conv2d({a}, signs({b}, 2, {a}.shape[-3], 3, 3), signs({b}, 2), padding=1)",
    "F.conv2d({a}, signs({b}, {a}.shape[-3], {a}.shape[-3], 1, 1), signs({a}, {a}.shape[-3]))",
    "F.conv2d({a}, signs({b}, 4, {a}.shape[-3] // 2, 2, 1), None, 2, ({k}, 1), groups=2)",
    "F.conv_transpose2d({a}, signs({b}, {a}.shape[-3], 2, 2, 2), signs({a}, 2), stride=2)",
    "{a} + signs({b}, {a}.shape[-3], 1, 1)",
    "{a} * signs({b}, {a}.shape[-1])",
    "{a}[None]",
    "{a}.contiguous(memory_format=torch.channels_last)",
]
NORMALIZING = [
    "F.scaled_dot_product_attention({a}, {b}, {b}.flip({d}), is_causal={k} > 0)",
    "F.scaled_dot_product_attention({a}, {b}, {b}, signs({a}, {b}.shape[-2]))",
    "F.scaled_dot_product_attention({a}, {b}[:, :1], {b}[:, -1:], enable_gqa=True)",
    "F.batch_norm({a}, signs({b}, {a}.shape[1]).detach(), {a}.new_ones({a}.shape[1]))",
    "({a} @ {b}.mT / 4).softmax(-1) @ {b}",
    "F.adaptive_avg_pool2d({a}, (2, 3))",
    "F.cross_entropy({a}, places({a}, {a}.shape[1], {a}.shape[0]), reduction='none')",
]
# These read or write at places that come from data.
SCATTERING = [
    "{a}.index_add({d}, places({b}, {a}.shape[{d}], {b}.shape[{d}]), {b}, alpha={k})",
    "{a}.index_fill({d}, places({b}, {a}.shape[{d}], 2), {k})",
    "{a}.index_copy({d}, places({b}, {a}.shape[{d}], 1), {b}.narrow({d}, -1, 1))",
    "{a}.index_put((places({b}, {a}.shape[0], 3),), {b}[0], accumulate=True)",
    "{a}.scatter({d}, places({b}, {a}.shape[{d}], *{b}.shape), {k})",
    "{a}.scatter_reduce({d}, places({b}, {a}.shape[{d}], *{b}.shape), {b}, 'amax')",
    "torch.zeros_like({a}).scatter_add({d}, places({b}, {a}.shape[{d}], *{b}.shape), {b}) + {a}",
    "F.embedding(places({b}, {a}.shape[0], 2, 3), {a}, padding_idx={k})",
    "F.embedding_bag(places({b}, {a}.shape[0], 3, 2), {a}, mode='sum')",
    "{a}[places({b}, {a}.shape[0], 2, 1), ..., places({a}, {a}.shape[-1], 3)]",
    "{a}.take_along_dim(places({b}, {a}.shape[{d}], *{a}.shape), {d})",
    "{a}.take(places({b}, {a}.numel(), 2, 2))",
    "F.one_hot(places({a}, 3, *{a}.shape), 3).float()",
    "{a}.masked_scatter({a} > 0, signs({b}, {a}.numel()))",
    "{a}.cummax({d})[0]",
]
SCATTERED_WRITES = [
    "{a}.index_add_({d}, places({b}, {a}.shape[{d}], {b}.shape[{d}]), {b}.clone())",
    "{a}.index_copy_({d}, places({b}, {a}.shape[{d}], 1), {b}.narrow({d}, 0, 1).clone())",
    "{a}.scatter_({d}, places({b}, {a}.shape[{d}], *{b}.shape), 2)",
    "{a}[..., places({b}, {a}.shape[-1], 1)] += 1",
    "{a}.masked_fill_({b} > 0, {k})",
    "{a}.addmm_({a}.clone(), signs({b}, {a}.shape[-1], {a}.shape[-1]))",
    "{a}.relu_()",
]
