//! Scaled dot-product attention, with dims of `[batch, heads, tokens, size]`.

use wavetile::DType;

use super::{MAX_GRID, MAX_LENGTH, limit};
use crate::frame::Frame;
use crate::graph::{Id, Node};
use crate::spaces::Space;
use crate::status::{Result, failure, require};
use crate::tensor::Kind;
use crate::wire::Table;

/// The longest head whose tiles fit in every target's shared memory.
const MAX_HEAD_BYTES: u64 = 512;

/// The tensors that are declined, by their fields.
const UNSUPPORTED: [(std::ops::Range<usize>, &str); 8] = [
    (6..8, "sequence lengths"),
    (8..12, "dropout"),
    (12..14, "page tables"),
    (14..15, "a block mask"),
    (15..16, "sink tokens"),
    (16..22, "scales for 8-bit floats"),
    (23..26, "outputs other than `stats`"),
    (26..28, "absolute maxima"),
];

fn check_options(fields: &Table) -> Result<()> {
    fields.has_only(41)?;
    for (mut ids, what) in UNSUPPORTED {
        require!(!ids.any(|id| fields.has(id)), "attention with {what} is not supported");
    }
    require!(!fields.get::<bool>(29)?, "attention with ALiBi is not supported");
    require!(!fields.get::<bool>(30)?, "attention with a padding mask is not supported");
    require!(fields.get::<f32>(33)? == 0.0, "attention with dropout is not supported");
    require!(
        fields.optional(28)?.is_none_or(|wanted: bool| wanted == fields.has(22)),
        "`generate_stats` and `stats` disagree"
    );
    require!(
        fields.get::<u8>(39)? <= 3 && fields.get::<u8>(40)? <= 2,
        "its core mode or implementation is unknown"
    );
    let is_unbounded = fields.optional::<i64>(35)?.is_none_or(|bound| bound == -1);
    require!(is_unbounded, "hipDNN's revisions disagree on whether `left_bound` counts the diagonal");
    Ok(())
}

/// How many keys past its own number a query sees, if there is a bound.
fn lead(fields: &Table, queries: i64, keys: i64) -> Result<Option<i64>> {
    let (bound, alignment) = (fields.optional::<i64>(36)?.unwrap_or(-1), fields.get::<u8>(38)?);
    require!(bound >= -1 && alignment <= 1, "its `right_bound` or `diagonal_alignment` means nothing");
    let diagonal = i64::from(alignment) * (keys - queries);
    let (top_left, bottom_right) = (fields.get::<bool>(31)?, fields.get::<bool>(32)?);
    let leads = [
        (bound >= 0).then(|| diagonal + bound.min(queries + keys)),
        top_left.then_some(0),
        top_left.then_some(diagonal),
        bottom_right.then_some(keys - queries),
    ];
    let mut leads = leads.into_iter().flatten();
    let first = leads.next();
    require!(leads.all(|other| Some(other) == first), "its causal flags and its bounds disagree");
    Ok(first)
}

pub fn attention(node: &mut Node) -> Result<()> {
    let fields = node.fields;
    check_options(&fields)?;
    let inputs = node.factors([0, 1, 2])?;
    let [q, k, v] = inputs.map(|id| node.tensor(id).dims.clone());
    let (&[batch, heads, queries, depth], &[_, k_heads, keys, _], &[_, v_heads, _, width]) = (&*q, &*k, &*v)
    else {
        return Err(failure!(NotApplicable, "`q`, `k` and `v` need four axes"));
    };
    node.expect_dims(inputs[1], &[batch, k_heads, keys, depth])?;
    node.expect_dims(inputs[2], &[batch, v_heads, keys, width])?;
    require!(
        heads % k_heads == 0 && heads % v_heads == 0,
        "{heads} heads cannot share {k_heads} and {v_heads}"
    );
    let bytes = u64::from(node.tensor(inputs[0]).dtype.bits() / 8);
    limit("a head's size", depth.max(width), MAX_HEAD_BYTES / bytes)?;
    limit("the batch or the number of heads", batch.max(heads), MAX_GRID)?;
    limit("the number of tokens", queries.max(keys), MAX_LENGTH)?;
    require!(
        fields.optional::<i32>(37)?.is_none_or(|most| most as u64 >= keys),
        "`max_seq_len_kv` cuts the keys"
    );

    let (scores, dims) = ([batch, heads, queries, keys], [batch, heads, queries, width]);
    let mask = node.optional_input(4)?;
    if let Some(mask) = mask {
        require!(node.tensor(mask).dtype != DType::Bool, "`attn_mask` is added, so it cannot be boolean");
        node.expect_broadcast(mask.into(), &scores)?;
    }
    let scale_tensor = fields.has(5).then(|| node.scalar(5, "scale")).transpose()?;
    let scale = match (scale_tensor.map(|id| node.tensor(id).kind), fields.optional::<f32>(34)?) {
        (None, None) => {
            return Err(failure!(
                NotApplicable,
                "it has no scale, and hipDNN's revisions disagree on the default"
            ));
        }
        (None, Some(value)) => Some(value),
        (Some(Kind::Constant(value)), other) if other.is_none_or(|other| other == value as f32) => {
            Some(value as f32)
        }
        (Some(_), None) => None,
        (Some(_), Some(_)) => return Err(failure!(NotApplicable, "it has two scales")),
    };
    let lead = lead(&fields, queries as i64, keys as i64)?;
    let (o, stats) = (node.result(3, &dims)?, node.statistic(22, &dims, 1)?);
    // The kernel library's layout is (batch, tokens, heads, features).
    let axes = inputs.map(|id| [0, 2, 1, 3].map(|axis| node.tensor(id).axis(axis)));
    node.produce(o, 0, move |writer| {
        for (input, name) in ["q", "k", "v"].into_iter().enumerate() {
            writer.pass_tensor(name, inputs[input], &axes[input]);
        }
        writer.pass("causal", lead.is_some());
        // By default, the last query sees the last key.
        writer.pass("lead", lead.filter(|&lead| lead != keys as i64 - queries as i64));
        writer.pass_epilogue("o", Frame::new(&dims, &[[0], [2], [1], [3]]), |_, _, mean| mean);
        match stats {
            Some(stats) => {
                let mut frame = Frame::new(&dims, &[[0], [1], [2]]);
                let logarithm = frame.take_value();
                writer.store(&mut frame, stats, logarithm);
                writer.pass_frame("lse", frame, None);
            }
            None => writer.pass("lse", None::<bool>),
        }
        match (scale, mask) {
            (Some(scale), None) if scale.is_normal() && scale > 0.0 => writer.pass("scale", scale),
            _ => {
                let mut frame = Frame::new(&scores, &[[0], [1], [2], [3]]);
                let product = frame.take_value();
                let mut either = |tensor: Option<Id>, number: f32| match tensor {
                    Some(id) => writer.value(&mut frame, id),
                    None => frame.add(move |scope| scope.parameters.f.constant(number)),
                };
                let (scale, mask) = (either(scale_tensor, scale.unwrap_or(1.0)), either(mask, 0.0));
                let score = frame.add(move |scope| scope[product] * scope[scale] + scope[mask]);
                writer.pass("scale", 1.0);
                writer.pass_frame("score", frame, Some(score));
            }
        }
        ("attend", Space::Attention)
    })
}
