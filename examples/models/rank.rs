//! Embeds a query and some sentences in one call, and ranks the sentences.

use serde_json::json;
use wavetile::{HostTensor, Script, args};

use crate::tokenizer::WordPieces;
use crate::{Model, Outcome, stage};

const SENTENCES: [&str; 4] = [
    "The bread needs an hour to rise.",
    "A graphics card multiplies matrices very quickly.",
    "Our train to Zürich was late again.",
    "Compilers turn programs into machine code.",
];

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    model: Model,
    /// What to look for
    #[arg(long, default_value = "How fast is a GPU at linear algebra?")]
    query: String,
    /// A sentence to rank; give this once for each
    #[arg(long = "sentence", value_name = "TEXT", default_values = SENTENCES)]
    sentences: Vec<String>,
}

pub fn run(Options { model, query, sentences }: &Options) -> Outcome<()> {
    let tokenizer = WordPieces::open(&model.folder)?;
    let texts: Vec<Vec<i32>> =
        [query].into_iter().chain(sentences).map(|text| tokenizer.encode(text)).collect();
    let (module, weights) = model.load(&Script::new("bert.py", include_str!("bert.py")), &["embed"])?;
    let most = weights.checkpoint().shape("embeddings.position_embeddings.weight")?[0];
    let (mut positions, mut offsets) = (Vec::new(), vec![0]);
    for tokens in &texts {
        if tokens.len() as u64 > most {
            return Err(format!("a text has {} tokens, and the model takes {most}", tokens.len()).into());
        }
        positions.extend(0..tokens.len() as i32);
        offsets.push(positions.len() as i32);
    }
    let vectors = stage(&format!("read the weights, and embed {} tokens", positions.len()), || {
        let upload = |values: &[i32]| {
            weights.device().upload(&HostTensor::from_slice(&[values.len() as u64], values)?)
        };
        let (tokens, positions, offsets) = (upload(&texts.concat())?, upload(&positions)?, upload(&offsets)?);
        let vectors = module.function("embed")?.call(args![&tokens, &positions, &offsets, &weights])?;
        Ok(vectors.single()?.download()?.to_f64())
    })?;
    eprintln!("weights: {}", weights.report());
    let vectors: Vec<&[f64]> = vectors.chunks(vectors.len() / texts.len()).collect();
    if model.json {
        println!("{}", json!({ "tokens": texts, "vectors": vectors }));
        return Ok(());
    }
    let cosine = |vector: &&[f64]| vector.iter().zip(vectors[0]).map(|(a, b)| a * b).sum::<f64>();
    let mut ranked: Vec<_> = vectors[1..].iter().map(cosine).zip(sentences).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    println!("{query}");
    ranked.iter().for_each(|(cosine, sentence)| println!("{cosine:7.3}  {sentence}"));
    Ok(())
}
