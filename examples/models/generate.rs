//! Answers questions, each on a thread with its own stream and cache. They share the code and the weights.

use std::io::Write;

use serde_json::json;
use wavetile::{Extent, HostTensor, LoadedModule, Params, Script, args};

use crate::tokenizer::BytePairs;
use crate::{Model, Outcome, stage};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    model: Model,
    /// A question; several are answered at once
    #[arg(long = "prompt", value_name = "TEXT", default_value = "Why is the sky blue?")]
    prompts: Vec<String>,
    /// The most tokens of an answer
    #[arg(long, default_value_t = 32, value_parser = clap::value_parser!(u16).range(1..))]
    tokens: u16,
}

/// A question as a turn of a chat, and the start of the answer's turn.
fn chat(tokenizer: &BytePairs, question: &str) -> Outcome<Vec<i32>> {
    let (start, end) = (vec![tokenizer.special("<|im_start|>")?], vec![tokenizer.special("<|im_end|>")?]);
    let text = |text: &str| tokenizer.encode(text);
    Ok([start.clone(), text(&format!("user\n{question}")), end, text("\n"), start, text("assistant\n")]
        .concat())
}

/// Generates up to `most` tokens, for as long as `wants_more` says so of each.
fn generate(
    module: &LoadedModule,
    weights: &Params,
    prompt: &[i32],
    most: usize,
    wants_more: impl Fn(i32) -> bool,
) -> Outcome<Vec<i32>> {
    let (prefill, decode, device) =
        (module.function("prefill")?, module.function("decode")?, weights.device());
    // A cache is layers, pages, and the shape of a page. Only the number of pages is ours to choose.
    let cache = &prefill.signature().parameters()[1];
    let fixed = |extent: &Extent| if let Extent::Fixed(size) = *extent { size } else { 0 };
    let mut shape: Vec<u64> = cache.shape().iter().map(fixed).collect();
    shape[1] = ((prompt.len() + most) as u64).div_ceil(shape[2]);
    let new_cache = || device.empty(cache.dtype().expect("a cache is a tensor"), &shape);
    let (keys, values, stream) = (new_cache()?, new_cache()?, device.new_stream()?);
    let tokens = device.upload(&HostTensor::from_slice(&[prompt.len() as u64], prompt)?)?;
    let mut outputs = prefill.call_on(&stream, args![&tokens, &keys, &values, weights])?;
    let mut answer = Vec::new();
    loop {
        let (token, position) = (&outputs[0], (prompt.len() + answer.len()) as i32);
        answer.extend(token.download()?.to_vec::<i32>()?);
        if !wants_more(answer[answer.len() - 1]) || answer.len() == most {
            return Ok(answer);
        }
        outputs = decode.call_on(&stream, args![token, position, &keys, &values, weights])?;
    }
}

pub fn run(Options { model, prompts, tokens }: &Options) -> Outcome<()> {
    let tokenizer = BytePairs::open(&model.folder)?;
    let end = tokenizer.special("<|im_end|>")?;
    let chats = prompts.iter().map(|prompt| chat(&tokenizer, prompt)).collect::<Outcome<Vec<_>>>()?;
    let (module, weights) =
        model.load(&Script::new("llama.py", include_str!("llama.py")), &["prefill", "decode"])?;
    let show = |token: i32| {
        let mut out = std::io::stdout();
        token == end || out.write_all(&tokenizer.decode(token)).and_then(|()| out.flush()).is_ok()
    };
    // A lone answer is shown as it comes.
    let is_live = chats.len() == 1 && !model.json;
    let answer = |prompt: &[i32]| {
        let answer = generate(&module, &weights, prompt, (*tokens).into(), |token| {
            token != end && (!is_live || show(token))
        });
        answer.inspect(|_| print!("{}", if is_live { "\n" } else { "" }))
    };
    let answers = stage("read the weights, and generate", || {
        std::thread::scope(|scope| {
            let threads: Vec<_> = chats.iter().map(|prompt| scope.spawn(|| answer(prompt))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().expect("no thread panics"))
                .collect::<Outcome<Vec<_>>>()
        })
    })?;
    eprintln!("weights: {}", weights.report());
    if model.json {
        println!("{}", json!({ "prompts": chats, "answers": answers }));
    } else if !is_live {
        for (prompt, answer) in prompts.iter().zip(answers) {
            println!("> {prompt}");
            answer.into_iter().all(show);
            println!("\n");
        }
    }
    Ok(())
}
