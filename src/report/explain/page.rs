//! The reports as one page, which needs no script and no other file.

use std::fmt::{self, Display};

use wavetile_lower::Remark;

use super::{Report, kind, pictures, reasons, sentence};

const STYLE: &str = include_str!("page.css");

/// Text that stays text, in an element or in an attribute's quotes.
pub struct Text<T>(pub T);

impl<T: Display> Display for Text<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c {
            '&' | '<' | '>' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            _ => write!(f, "{}", if c.is_control() { ' ' } else { c }),
        })
    }
}

/// A sentence, with what stands between backticks as code.
fn prose(text: &str) -> String {
    let part = |(place, part)| {
        // A long mnemonic is broken after a dot.
        if place % 2 == 0 {
            Text(part).to_string().replace('.', ".<wbr>")
        } else {
            format!("<code>{}</code>", Text(part))
        }
    };
    text.split('`').enumerate().map(part).collect()
}

pub fn write(title: &str, reports: &[Report]) -> String {
    let (title, kernels) = (Text(title), reports.iter().map(kernel).collect::<String>());
    format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
         <meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}: wavetile explain</title>\n<style>\n{STYLE}</style>\n<h1>{title}</h1>\n{kernels}</html>\n"
    )
}

/// An element for another's page, whose style reaches nothing outside it.
pub fn fragment(reports: &[Report]) -> String {
    let style = STYLE.replace(":root {", "& {").replace("\nbody {", "\n& {");
    let own =
        "margin: 0; padding: 0.5rem 1rem; background: Canvas; color: CanvasText; td { text-align: left; }";
    let kernels: String = reports.iter().map(kernel).collect();
    format!(
        "<div class=\"wavetile\">\n<style>\n.wavetile {{\n{style}& {{ {own} }}\n}}\n</style>\n{kernels}</div>\n"
    )
}

fn kernel(report: &Report) -> String {
    let open = if report.is_fallback { "" } else { " open" };
    let (name, summary) = (Text(&report.name), Text(report.summary()));
    let mut page =
        format!("<details{open}>\n<summary><h2>{name}</h2> {summary}</summary>\n<h3>By line</h3>\n<table>\n");
    for remarks in report.lines() {
        let (place, source) = (Text(report.place(remarks[0].0)), Text(report.source(remarks[0].0)));
        page += &format!("<tr><th scope=\"row\">{place}</th><td><code>{source}</code></td><td><ul>");
        for (_, remark, count) in remarks {
            let class =
                if let Remark::Access { masked: true, .. } = remark { "masked" } else { kind(remark) };
            let reasons: String =
                reasons(remark).iter().map(|reason| format!("<small>{}</small>", prose(reason))).collect();
            page += &format!("<li class=\"{class}\">{}{reasons}</li>", prose(&sentence(remark, *count)));
        }
        page += "</ul></td></tr>\n";
    }
    page += "</table>\n";
    if report.found.shared_bytes > 0 {
        page += &format!("<h3>Shared memory over time</h3>\n{}\n", pictures::pool(report));
    }
    if !report.found.tiles.is_empty() {
        page += "<h3>Layouts</h3>\n";
    }
    for tile in &report.found.tiles {
        let (name, place, facts) =
            (Text(&tile.name), Text(report.place(tile.span)), Text(report.describe(tile)));
        let (picture, key) = pictures::layout(tile, &report.target);
        let layout = Text(&tile.layout);
        page += &format!(
            "<figure><figcaption><b>{name}</b>, line {place}: {facts}<br><code>{layout}</code></figcaption>\n{picture}<small>{key}</small></figure>\n"
        );
    }
    page + "</details>\n"
}
