//! BERT's embeddings and feed-forward block in plain `f64`, sharing nothing with the compiler.

use wavetile::{Checkpoint, DType, HostTensor, Result};

/// The table of word embeddings.
pub const WORDS: &str = "embeddings.word_embeddings.weight";

/// The id of "the". BERT's vocabulary goes on from there with the commonest words of English.
pub const FIRST_WORD: usize = 1996;

/// BERT's `layer_norm_eps`.
const EPSILON: f64 = 1e-12;

/// The `weight` and `bias` of a layer.
fn layer(checkpoint: &Checkpoint, name: &str) -> Result<(Vec<f64>, Vec<f64>)> {
    let read = |part| checkpoint.read(&format!("{name}.{part}")).map(|tensor| tensor.to_f64());
    Ok((read("weight")?, read("bias")?))
}

fn linear(x: &[f64], (weight, bias): (Vec<f64>, Vec<f64>)) -> Vec<f64> {
    let inputs = weight.len() / bias.len();
    let mut y = Vec::new();
    for row in x.chunks(inputs) {
        for (weights, bias) in weight.chunks(inputs).zip(&bias) {
            let mut sum = *bias;
            for k in 0..inputs {
                sum += row[k] * weights[k];
            }
            y.push(sum);
        }
    }
    y
}

fn layer_norm(x: &[f64], (scale, shift): (Vec<f64>, Vec<f64>)) -> Vec<f64> {
    let mut y = Vec::new();
    for row in x.chunks(scale.len()) {
        let mean = row.iter().sum::<f64>() / row.len() as f64;
        let variance = row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / row.len() as f64;
        y.extend((0..row.len()).map(|j| (row[j] - mean) / (variance + EPSILON).sqrt() * scale[j] + shift[j]));
    }
    y
}

/// What the model's embedding layer makes of a run of common words.
pub fn embeddings(checkpoint: &Checkpoint, tokens: usize) -> Result<HostTensor> {
    let norm = layer(checkpoint, "embeddings.LayerNorm")?;
    let hidden = norm.0.len();
    let rows = |name: &str, first: usize, count: usize| {
        let table = checkpoint.read(name)?;
        let all: Vec<&[u8]> =
            table.bytes().chunks((hidden * table.dtype().bits() as usize / 8).max(1)).collect();
        let bytes: Vec<&[u8]> = all.into_iter().cycle().skip(first).take(count).collect();
        HostTensor::from_bytes(table.dtype(), &[count as u64, hidden as u64], bytes.concat())
            .map(|rows| rows.to_f64())
    };
    let words = rows(WORDS, FIRST_WORD, tokens)?;
    let positions = rows("embeddings.position_embeddings.weight", 0, tokens)?;
    let segment = rows("embeddings.token_type_embeddings.weight", 0, 1)?;
    let terms = words.iter().zip(positions).zip(segment.iter().cycle());
    let sums: Vec<f64> = terms.map(|((word, position), segment)| word + position + segment).collect();
    HostTensor::from_f64(DType::F64, &[tokens as u64, hidden as u64], &layer_norm(&sums, norm))
}

/// Layer 0's feed-forward block.
pub fn feed_forward(checkpoint: &Checkpoint, x: &[f64]) -> Result<Vec<f64>> {
    let gelu = |value: f64| 0.5 * value * (1.0 + libm::erf(value / std::f64::consts::SQRT_2));
    let hidden = linear(x, layer(checkpoint, "encoder.layer.0.intermediate.dense")?);
    let hidden: Vec<f64> = hidden.into_iter().map(gelu).collect();
    let projected = linear(&hidden, layer(checkpoint, "encoder.layer.0.output.dense")?);
    let sums: Vec<f64> = projected.iter().zip(x).map(|(projected, residual)| projected + residual).collect();
    Ok(layer_norm(&sums, layer(checkpoint, "encoder.layer.0.output.LayerNorm")?))
}
