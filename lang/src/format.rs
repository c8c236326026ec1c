//! Values to text and back: `str`, `repr`, f-strings, `str.format`, `%` and `int`.

use ruff_python_ast as ast;
use wavetile_ir::builder::{Piece, Result};

use crate::evaluator::Evaluator;
use crate::value::Value;

/// The widest field that a format may ask for.
const MAX_WIDTH: usize = 1000;

/// An integer as Python reads it. Base 0 takes the base from a prefix.
pub fn parse_int(text: &str, base: u32) -> Option<i128> {
    let text = text.trim().to_lowercase();
    let (sign, digits) =
        text.strip_prefix('-').map_or((1, text.strip_prefix('+').unwrap_or(&text)), |digits| (-1, digits));
    let prefixed =
        [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().filter(|&(_, own)| base == 0 || base == own);
    let prefixed = prefixed.filter_map(|(prefix, base)| Some((digits.strip_prefix(prefix)?, base))).next();
    let is_padded = base == 0
        && prefixed.is_none()
        && digits.starts_with('0')
        && digits.contains(|it| !matches!(it, '0' | '_'));
    let (digits, base) = prefixed.unwrap_or((digits, if base == 0 { 10 } else { base }));
    let is_group = |group: &str| !group.is_empty() && group.chars().all(char::is_alphanumeric);
    let is_valid = (2..=36).contains(&base) && !is_padded && digits.split('_').all(is_group);
    is_valid
        .then(|| i128::from_str_radix(&digits.replace('_', ""), base).ok())
        .flatten()
        .map(|magnitude| sign * magnitude)
}

/// Rust's `1e-5` as Python's `1e-05`.
fn python_exponent(text: String) -> String {
    match text
        .split_once('e')
        .and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?)))
    {
        Some((mantissa, exponent)) => format!("{mantissa}e{exponent:+03}"),
        None => text.to_lowercase(),
    }
}

impl<'a> Evaluator<'a> {
    fn is_spelt_by_python(&self, value: Value<'a>) -> bool {
        value.is_foreign() || (matches!(value, Value::Str(_)) && self.exchange.handle(value).is_some())
    }

    /// Python's `str(value)`.
    pub fn display(&mut self, value: Value<'a>) -> Result<String> {
        if self.is_spelt_by_python(value) {
            return self.ask("str", &[value]).and_then(|text| self.str(text)).map(str::to_owned);
        }
        let Value::Str(text) = value else { return self.repr(value) };
        self.spend(text.len() / 8).map(|()| text.to_owned())
    }

    pub fn repr(&mut self, value: Value<'a>) -> Result<String> {
        let each = |this: &mut Self, items: Vec<Value<'a>>| {
            items.into_iter().map(|item| this.nested(|this| this.repr(item))).collect::<Result<Vec<_>>>()
        };
        let text = match self.known(value) {
            Value::Bool(value) => if value { "True" } else { "False" }.to_owned(),
            Value::Int(value) => value.to_string(),
            Value::Float(value) => python_exponent(format!("{value:?}")),
            Value::None => "None".to_owned(),
            Value::Str(text)
                if text.chars().all(|it| it.is_alphanumeric() || matches!(it, ' '..='~' | '\n' | '\t')) =>
            {
                let quote = if text.contains('\'') && !text.contains('"') { '"' } else { '\'' };
                let escaped = text
                    .replace('\\', r"\\")
                    .replace(quote, &format!("\\{quote}"))
                    .replace('\n', r"\n")
                    .replace('\t', r"\t");
                format!("{quote}{escaped}{quote}")
            }
            Value::Tuple(items) => wavetile_ir::bind::tuple(each(self, items.to_vec())?),
            Value::List(_) => {
                format!("[{}]", self.items(value).and_then(|items| each(self, items))?.join(", "))
            }
            Value::Dict(_) => {
                let flat = self.entries(value)?.into_iter().flat_map(|(key, value)| [key, value]).collect();
                let pairs: Vec<String> = each(self, flat)?.chunks(2).map(|pair| pair.join(": ")).collect();
                format!("{{{}}}", pairs.join(", "))
            }
            Value::Scalar(value) => self.builder.text(value),
            Value::Array(array) => self.builder.name(array).to_owned(),
            Value::Path(path) if !self.has_python() => return Err(self.unavailable(path)),
            other if self.has_python() && self.is_data(other) => {
                self.ask("repr", &[value]).and_then(|text| self.str(text))?.to_owned()
            }
            other if self.is_data(other) || matches!(other, Value::Record(_)) => {
                return Err(self.error(format!("without Python, {} cannot be made into text", other.kind())));
            }
            other => other.kind().to_owned(),
        };
        self.spend(text.len() / 8).map(|()| text)
    }

    /// Python's `format(value, spec)`.
    fn format(&mut self, value: Value<'a>, spec: &str) -> Result<String> {
        let operands = [value, self.text(spec)?];
        let own = |this: &mut Self| this.own_format(value, spec).and_then(|text| this.text(&text));
        let text = if value.is_foreign() {
            self.ask("format", &operands)
        } else {
            self.or_python("format", &operands, own)
        };
        Ok(self.str(text?)?.to_owned())
    }

    /// The same for `[<>][0][width][.precision][dxXbfes]`.
    fn own_format(&mut self, value: Value<'a>, spec: &str) -> Result<String> {
        self.spend(8)?;
        let unsupported = self.error(format!("the format `{spec}` is not supported for {}", value.kind()));
        let rest = spec.strip_prefix(['<', '>']).unwrap_or(spec);
        let numbers = rest.trim_end_matches(char::is_alphabetic);
        let (width, precision) =
            numbers.split_once('.').map_or((numbers, None), |(width, digits)| (width, Some(digits)));
        let parse = |digits: &str| {
            digits.parse::<usize>().ok().filter(|&count| count <= MAX_WIDTH).ok_or(unsupported.clone())
        };
        let (zeros, width) = (width.starts_with('0'), if width.is_empty() { 0 } else { parse(width)? });
        let (precision, value) = (precision.map(parse).transpose()?, self.known(value));
        let text = match (&rest[numbers.len()..], value.as_int(), value.as_float()) {
            _ if spec.is_empty() => self.display(value)?,
            _ if zeros && (rest != spec || value.as_float().is_none()) => return Err(unsupported),
            ("" | "s", ..) if precision.is_none() && matches!(value, Value::Str(_)) => self.display(value)?,
            (_, _, Some(float)) if !float.is_finite() => return Err(unsupported),
            ("", None, Some(_)) if precision.is_none() => self.display(value)?,
            ("" | "d" | "x" | "X" | "b", ..) if precision.is_some() => return Err(unsupported),
            ("", Some(int), _) => int.to_string(),
            ("d", Some(int), _) => int.to_string(),
            ("x", Some(int @ 0..), _) => format!("{int:x}"),
            ("X", Some(int @ 0..), _) => format!("{int:X}"),
            ("b", Some(int @ 0..), _) => format!("{int:b}"),
            ("f", _, Some(float)) => format!("{float:.*}", precision.unwrap_or(6)).to_lowercase(),
            ("e", _, Some(float)) => python_exponent(format!("{float:.*e}", precision.unwrap_or(6))),
            _ => return Err(unsupported),
        };
        self.spend(width / 8)?;
        Ok(match text.strip_prefix('-') {
            Some(digits) if zeros => format!("-{digits:0>0$}", width.saturating_sub(1)),
            _ if zeros => format!("{text:0>width$}"),
            _ if spec.starts_with('<') || (!spec.starts_with('>') && value.as_float().is_none()) => {
                format!("{text:<width$}")
            }
            _ => format!("{text:>width$}"),
        })
    }

    pub fn interpolate(&mut self, string: &'a ast::ExprFString) -> Result<Value<'a>> {
        let mut text = String::new();
        for part in &string.value {
            match part {
                ast::FStringPart::Literal(literal) => text += &literal.value,
                ast::FStringPart::FString(inner) => text += &self.interpolate_elements(&inner.elements)?,
            }
        }
        self.text(&text)
    }

    fn interpolate_elements(&mut self, elements: &'a ast::InterpolatedStringElements) -> Result<String> {
        let text = |piece| if let Piece::Text(text) = piece { text } else { unreachable!("none was kept") };
        Ok(self.pieces(elements, false)?.into_iter().map(text).collect())
    }

    /// The parts of an f-string: all text, unless it is to `keep` run-time values.
    pub fn pieces(
        &mut self,
        elements: &'a ast::InterpolatedStringElements,
        keep: bool,
    ) -> Result<Vec<Piece>> {
        let mut pieces = Vec::new();
        for element in elements {
            let field = match element {
                ast::InterpolatedStringElement::Literal(literal) => {
                    pieces.push((*literal.value).into());
                    continue;
                }
                ast::InterpolatedStringElement::Interpolation(field) => field,
            };
            let mut value = self.eval(&field.expression)?;
            if let Some(around) = &field.debug_text {
                let written = self.frame.module.source(&*field.expression);
                pieces.push(Piece::Text(format!("{}{written}{}", around.leading(), around.trailing())));
            }
            let spec = field
                .format_spec
                .as_ref()
                .map(|spec| self.nested(|this| this.interpolate_elements(&spec.elements)));
            let spec = spec.transpose()?.unwrap_or_default();
            if let (Value::Scalar(value), true) = (self.known(value), keep) {
                let decimals = spec.strip_prefix('.').and_then(|rest| rest.strip_suffix('f')?.parse().ok());
                if decimals.is_none() && !spec.is_empty() {
                    return Err(self.error("a run-time value takes no format but one like `.3f`"));
                }
                pieces.push(Piece::Value(value, decimals));
                continue;
            }
            let text = match field.conversion {
                ast::ConversionFlag::None if field.debug_text.is_none() || field.format_spec.is_some() => {
                    None
                }
                ast::ConversionFlag::Str => Some(self.display(value)?),
                _ => Some(self.repr(value)?),
            };
            if let Some(text) = text {
                let is_exact = field.conversion != ast::ConversionFlag::Ascii || text.is_ascii();
                value = if is_exact { self.text(&text) } else { self.ask("ascii", &[value]) }?;
            }
            pieces.push(Piece::Text(self.format(value, &spec)?));
        }
        Ok(pieces)
    }

    /// `template.format(*positional, **named)`.
    pub fn brace_format(
        &mut self,
        template: &str,
        positional: Value<'a>,
        named: Value<'a>,
    ) -> Result<Value<'a>> {
        let (mut text, mut rest, mut next) = (String::new(), template, 0..);
        while let Some(at) = rest.find(['{', '}']) {
            text += &rest[..at];
            if rest[at..].starts_with("{{") || rest[at..].starts_with("}}") {
                text += &rest[at..=at];
                rest = &rest[at + 2..];
                continue;
            }
            let Some((field, after)) = rest[at..].strip_prefix('{').and_then(|rest| rest.split_once('}'))
            else {
                return Err(self.error("the braces of this format do not match"));
            };
            let (key, spec) = field.split_once(':').unwrap_or((field, ""));
            if field.contains(['{', '!', '.', '[']) && (field.contains('{') || key.contains(['!', '.', '[']))
            {
                return Err(self.error(format!("without Python, the field `{field}` is not supported")));
            }
            let value = match if key.is_empty() { next.next() } else { key.parse().ok() } {
                Some(index) => self.subscript(positional, Value::Int(index))?,
                None => self.text(key).and_then(|key| self.subscript(named, key))?,
            };
            text += &self.format(value, spec)?;
            rest = after;
        }
        self.text(&(text + rest))
    }

    /// `template % values`.
    pub fn percent_format(&mut self, template: &str, values: Value<'a>) -> Result<Value<'a>> {
        let mut values =
            if let Value::Tuple(items) = values { items.to_vec() } else { vec![values] }.into_iter();
        let (mut text, mut rest) = (String::new(), template);
        let miscounted = self.error("this format's fields do not match its values");
        while let Some((before, field)) = rest.split_once('%') {
            let end = field
                .find(|letter: char| letter.is_ascii_alphabetic() || letter == '%')
                .ok_or(miscounted.clone())?;
            text += before;
            text += &match &field[..=end] {
                "%" => "%".to_owned(),
                spec => {
                    let value = values.next().ok_or(miscounted.clone())?;
                    match spec.strip_suffix('s') {
                        Some(width) => {
                            let text = self.display(value).and_then(|text| self.text(&text))?;
                            self.own_format(text, &format!(">{width}"))?
                        }
                        None => self.own_format(value, &spec.replace('i', "d"))?,
                    }
                }
            };
            rest = &field[end + 1..];
        }
        if values.next().is_some() { Err(miscounted) } else { self.text(&(text + rest)) }
    }
}
