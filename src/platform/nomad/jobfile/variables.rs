//! HCL variables. As in Nomad, `--var` beats `--var-file`, which beats `NOMAD_VAR_*`.

use std::{collections::BTreeMap, path::Path};

use hcl::{
    Expression,
    eval::{Context, Evaluate},
};
use serde_json::Value;

use super::{JobInput, escape, json, text};
use crate::{
    model::{Error, Result},
    platform::input,
};

const PREFIX: &str = "NOMAD_VAR_";

#[derive(Default)]
pub struct Variables(BTreeMap<String, Variable>);

enum Variable {
    Value(Value),
    /// Text given for a list, map or object, which Nomad reads as an expression.
    Expression(String),
}

impl Variables {
    pub fn collect(input: &JobInput, job: &str, is_json: bool) -> Result<Self> {
        let is_asked = !input.variables.is_empty() || !input.variable_files.is_empty();
        if is_json && is_asked {
            return Err(Error::usage("a JSON job has no variables")
                .hint("leave out --var and --var-file, or use --envsubst"));
        }
        let ambient: Vec<(&str, &String)> = input
            .environment
            .iter()
            .filter_map(|(name, text)| Some((name.strip_prefix(PREFIX)?, text)))
            .collect();
        if is_json || !is_asked && ambient.is_empty() {
            return Ok(Self::default());
        }
        // A file that we cannot parse is left for Nomad to explain, or to take with plain strings.
        let declared = declarations(job);
        let from_text =
            |name: &str, text: &str| match declared.as_ref().and_then(|declared| declared.get(name)) {
                Some(Shape::Collection) => Variable::Expression(text.into()),
                _ => Variable::Value(text.into()),
            };
        let is_declared =
            |name: &str| declared.as_ref().map_or(job.contains(name), |declared| declared.contains_key(name));
        let mut variables = BTreeMap::new();
        for (name, text) in ambient.into_iter().filter(|(name, _)| is_declared(name)) {
            variables.insert(name.to_owned(), from_text(name, text));
        }
        for path in &input.variable_files {
            variables
                .extend(read_file(path)?.into_iter().map(|(name, value)| (name, Variable::Value(value))));
        }
        for assignment in &input.variables {
            let (name, text) = assignment.split_once('=').ok_or_else(|| {
                Error::usage("a --var has no equals sign").hint("write it as --var NAME=VALUE")
            })?;
            variables.insert(name.into(), from_text(name, text));
        }
        let is_malformed = |variable: &Variable| match variable {
            Variable::Expression(text) => {
                text::refuse_deep_nesting("", text).is_err() || text.parse::<Expression>().is_err()
            }
            Variable::Value(_) => false,
        };
        if let Some((name, _)) = variables.iter().find(|(_, variable)| is_malformed(variable)) {
            return Err(Error::usage(format!(
                "the value of variable \"{name}\" is not a list, map or object"
            ))
            .hint("write it in HCL, as in [\"a\", \"b\"] or {key = \"value\"}"));
        }
        match variables.keys().find(|name| !is_declared(name)) {
            Some(name) => Err(Error::usage(format!(
                "variable \"{name}\" is given a value, but the job does not declare it"
            ))
            .hint(format!("correct the name, or add: variable \"{name}\" {{}}"))),
            None => Ok(Self(variables)),
        }
    }

    /// Every string and number in them.
    pub fn values(&self) -> Vec<String> {
        let mut found = Vec::new();
        for variable in self.0.values() {
            match variable {
                Variable::Value(value) => leaves(value, &mut found),
                Variable::Expression(text) => {
                    found.push(text.clone());
                    evaluate(&format!("v = {text}"))
                        .into_iter()
                        .flatten()
                        .for_each(|(_, value)| leaves(&value, &mut found));
                }
            }
        }
        found
    }

    pub fn as_file(&self) -> String {
        self.0.iter().map(|(name, variable)| format!("{name} = {}\n", variable.expression())).collect()
    }

    pub fn as_environment(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().map(|(name, variable)| match variable {
            Variable::Value(Value::String(text)) => (format!("{PREFIX}{name}"), text.clone()),
            other => (format!("{PREFIX}{name}"), other.expression()),
        })
    }
}

impl Variable {
    fn expression(&self) -> String {
        match self {
            Self::Value(value) => escape::expression(value),
            Self::Expression(text) => text.clone(),
        }
    }
}

enum Shape {
    Plain,
    Collection,
}

fn declarations(job: &str) -> Option<BTreeMap<String, Shape>> {
    let of_value = |value: &Expression| match value {
        Expression::Array(_) | Expression::Object(_) => Shape::Collection,
        _ => Shape::Plain,
    };
    let mut declared = BTreeMap::new();
    for block in hcl::parse(job).ok()?.blocks() {
        let attribute =
            |key: &str| block.body().attributes().find(|a| a.key() == key).map(hcl::Attribute::expr);
        match (block.identifier(), block.labels()) {
            ("variable", [name]) => {
                let shape = match attribute("type") {
                    Some(Expression::FuncCall(_)) => Shape::Collection,
                    Some(_) => Shape::Plain,
                    None => attribute("default").map_or(Shape::Plain, of_value),
                };
                declared.insert(name.as_str().to_owned(), shape);
            }
            ("variables", []) => {
                declared.extend(block.body().attributes().map(|a| (a.key().into(), of_value(a.expr()))))
            }
            _ => {}
        }
    }
    Some(declared)
}

fn read_file(path: &Path) -> Result<BTreeMap<String, Value>> {
    let (name, text) = input::read(path, "variable file")?;
    text::refuse_deep_nesting(&name, &text)?;
    if json::is_json(&text) {
        return serde_json::from_str(&text).map_err(|error| json::syntax_error(&name, &error));
    }
    evaluate(&text).map_err(|problem| {
        Error::usage(format!("{name}:{problem}")).hint("write one NAME = VALUE a line, in HCL, or use JSON")
    })
}

/// The parser's own messages are left out, because they quote the line.
fn evaluate(text: &str) -> Result<BTreeMap<String, Value>, String> {
    let body = hcl::parse(text).map_err(|error| match error {
        hcl::Error::Parse(error) => {
            format!("{}: the variable file is not valid HCL", error.location().line())
        }
        _ => " the variable file is not valid HCL".into(),
    })?;
    if let Some(block) = body.blocks().next() {
        return Err(format!(" a variable file holds no blocks, and this one has \"{}\"", block.identifier()));
    }
    let value = |attribute: &hcl::Attribute| {
        let value = attribute
            .expr()
            .evaluate(&Context::new())
            .ok()
            .and_then(|value| serde_json::to_value(value).ok());
        Ok((
            attribute.key().into(),
            value.ok_or_else(|| format!(" the value of \"{}\" is not a constant", attribute.key()))?,
        ))
    };
    body.attributes().map(value).collect()
}

fn leaves(value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => found.push(text.clone()),
        Value::Number(number) => found.push(number.to_string()),
        Value::Array(items) => items.iter().for_each(|item| leaves(item, found)),
        Value::Object(fields) => fields.values().for_each(|field| leaves(field, found)),
        Value::Bool(_) | Value::Null => {}
    }
}
