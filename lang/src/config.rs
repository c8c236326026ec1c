//! A checkpoint's names and its `config.json` as a script's values, and which of them the script reads.
//!
//! Those are compiled in, so the plan lists them for a call to check. The rest may differ, as between two fine-tunes.

use serde_json::Value as Json;
use wavetile_ir::builder::Result;
use wavetile_ir::host::{config_pointer as pointer, is_setting, python_float};

use crate::evaluator::Evaluator;
use crate::value::Value;

impl<'a> Evaluator<'a> {
    pub fn has_weight(&mut self, name: &str) -> Result<bool> {
        self.checkpoint().map(|checkpoint| self.builder.has_weight(checkpoint, name))
    }

    pub fn weight_names(&mut self) -> Result<Vec<Value<'a>>> {
        let checkpoint = self.checkpoint()?;
        self.builder.list_weights(checkpoint);
        Ok(checkpoint.weights.keys().map(|name| Value::Str(name)).collect())
    }

    pub fn config(&mut self) -> Result<Value<'a>> {
        let json = &self.checkpoint()?.config;
        if json.is_null() {
            return Err(self.error("the checkpoint has no `config.json`"));
        }
        let config = self.config.map_or_else(|| self.json(json, Some(String::new())), Ok)?;
        Ok(*self.config.insert(config))
    }

    /// `place` is its JSON pointer, unless it lies in a list, which counts as one value.
    fn json(&mut self, json: &'a Json, place: Option<String>) -> Result<Value<'a>> {
        let mut inner = |json, place| self.nested(|this| this.json(json, place));
        Ok(match json {
            Json::Null => Value::None,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => {
                number.as_i128().map_or(Value::Float(number.as_f64().unwrap_or(f64::NAN)), Value::Int)
            }
            Json::String(text) => Value::Str(text),
            Json::Array(items) => items
                .iter()
                .map(|item| inner(item, None))
                .collect::<Result<_>>()
                .map(|items| self.list(items))?,
            Json::Object(_) if let Some(value) = python_float(json) => Value::Float(value),
            Json::Object(fields) => {
                let entries = fields.iter().map(|(key, value)| {
                    Ok((Value::Str(key), inner(value, place.as_ref().map(|place| pointer(place, key)))?))
                });
                let dict = entries.collect::<Result<_>>().map(|entries| self.dict(entries))?;
                self.config_objects.extend(dict.address().zip(place.map(|place| (place, fields))));
                dict
            }
        })
    }

    /// Notes that a key of a dict is read, or with none that all are, if the dict is part of the configuration.
    pub fn note_read(&mut self, dict: Value<'a>, key: Option<Value<'a>>) {
        let Some((place, fields)) = dict.address().and_then(|address| self.config_objects.get(&address))
        else {
            return;
        };
        let keys: Vec<&str> = match key {
            Some(Value::Str(key)) => vec![key],
            Some(_) => Vec::new(),
            None => {
                self.builder.assumed_names().listed_objects.insert(place.clone());
                fields.keys().map(String::as_str).filter(|key| is_setting(key)).collect()
            }
        };
        keys.into_iter().for_each(|key| self.builder.assume_config(pointer(place, key), fields.get(key)));
    }
}
