//! HCL variables. As in Nomad, `--var` beats `--var-file`, which beats `NOMAD_VAR_*`.
//!
//! Each value is passed on as it was written, for Nomad to evaluate.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use serde_json::value::RawValue;

use super::{
    JobInput, escape, json,
    lexer::{Context, Kind, Lexer},
    outline,
    survey::{Reading, Survey},
    text,
};
use crate::{
    input,
    model::{Error, Result},
};

const PREFIX: &str = "NOMAD_VAR_";

/// An HCL expression for each name.
#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Gathers the values of the job's variables from flags, files and the environment. `job` is `None` for a job in
    /// the API's JSON form. Also returns the names of the shared variables that the job does not declare.
    pub fn collect(input: &JobInput, job: Option<&Survey>) -> Result<(Self, BTreeSet<String>)> {
        if job.is_none() && (!input.variables.is_empty() || !input.variable_files.is_empty()) {
            return Err(Error::usage("a JSON job has no variables")
                .hint("leave out --var and --var-file, or use --envsubst"));
        }
        let reading =
            |name: &str| job?.variables.as_ref().map_or(Some(Reading::Unknown), |all| all.get(name).copied());
        let given = |files: &[PathBuf], assignments: &[String]| {
            let mut variables = BTreeMap::new();
            for path in files {
                variables.extend(read_file(path)?);
            }
            for assignment in assignments {
                let (name, text) = assignment.split_once('=').ok_or_else(|| {
                    Error::usage("a --var has no equals sign").hint("write it as --var NAME=VALUE")
                })?;
                variables.insert(name.into(), from_text(name, text, reading(name))?);
            }
            Ok::<BTreeMap<String, String>, Error>(variables)
        };
        let mut variables = given(&input.variable_files, &input.variables)?;
        let mut shared = given(&input.shared_files, &input.shared_variables)?;
        variables.extend(shared.extract_if(.., |name, _| reading(name).is_some()));
        for (name, text) in
            input.environment.iter().filter_map(|(name, text)| Some((name.strip_prefix(PREFIX)?, text)))
        {
            if reading(name).is_some() && !variables.contains_key(name) {
                variables.insert(name.into(), from_text(name, text, reading(name))?);
            }
        }
        if let Some(name) = variables.keys().find(|name| input.is_strict && reading(name).is_none()) {
            return Err(Error::usage(format!(
                "variable \"{name}\" is given a value, but the job does not declare it"
            ))
            .hint(format!("correct the name, add `variable \"{name}\" {{}}`, or pass --hcl2-strict=false")));
        }
        variables.retain(|name, _| reading(name).is_some());
        let variables = Self(variables);
        match variables.as_file() {
            all if all.len() > input::LARGE => Err(Error::usage(format!(
                "the variables together are larger than {} MiB",
                input::LARGE >> 20
            ))
            .hint("check that they are the right files")),
            all => text::refuse_oversize("the variables", &all)
                .map(|()| (variables, shared.into_keys().collect())),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Every string and number in the variables' values, each with its variable's name.
    pub fn values(&self) -> impl Iterator<Item = (String, String)> {
        self.0.iter().flat_map(|(name, expression)| {
            // A quoted key of an object is left out, since it is a name and not a value.
            let tokens = outline::tokens(Lexer::hcl(expression));
            let is_key = |index: usize| tokens.get(index + 2).is_some_and(|next| next.is(Kind::Symbol, "="));
            let values =
                tokens.iter().enumerate().filter_map(|(index, token)| match (token.kind, token.context) {
                    (Kind::Text, Context::Quotes) => (!is_key(index)).then(|| escape::undo(token.text)),
                    (Kind::Text, _) => Some(token.text.trim().into()),
                    (Kind::Word, _) => {
                        token.text.starts_with(|c: char| c.is_ascii_digit()).then(|| token.text.into())
                    }
                    _ => None,
                });
            values.map(|value| (name.clone(), value)).collect::<Vec<(String, String)>>()
        })
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    pub fn as_file(&self) -> String {
        self.0.iter().map(|(name, expression)| format!("{name} = {expression}\n")).collect()
    }

    /// The variable that this line of `as_file` belongs to.
    pub fn at_line(&self, line: usize) -> Option<&String> {
        let mut last = 0;
        let reaches = |(_, expression): &(&String, &String)| {
            last += input::line_at(expression, expression.len());
            line <= last
        };
        self.0.iter().find(reaches).map(|(name, _)| name)
    }
}

fn from_text(name: &str, text: &str, reading: Option<Reading>) -> Result<String> {
    let is_expression = match reading {
        Some(Reading::Expression) => true,
        // If this guess is wrong, Nomad reports an error. It never reads a different value.
        Some(Reading::Unknown) => text.starts_with(['[', '{']),
        Some(Reading::Text) | None => false,
    };
    if !is_expression {
        return Ok(escape::quoted(text));
    }
    // The text must not close the parentheses that are put around it, or the rest could set another variable.
    match text.trim().is_empty() || Lexer::hcl(text).any(|token| token.kind == Kind::Broken) {
        true => Err(Error::usage(format!("the value of variable \"{name}\" is not valid HCL"))
            .hint("write it as in true, [\"a\", \"b\"] or {key = \"value\"}")),
        false => Ok(format!("({text}\n)")),
    }
}

fn read_file(path: &Path) -> Result<BTreeMap<String, String>> {
    let (name, text) = input::read_or_stdin(path, "variable file", input::LARGE)?;
    parse_file(&name, &text)
}

/// Each value in the text of a variable file, with its variable's name.
pub fn values_in_file(text: &str) -> Result<Vec<(String, String)>> {
    Ok(Variables(parse_file("the variables", text)?).values().collect())
}

fn parse_file(name: &str, text: &str) -> Result<BTreeMap<String, String>> {
    text::refuse_oversize(name, text)?;
    if json::is_json(text) {
        let converted = serde_json::from_str::<BTreeMap<String, &RawValue>>(text).and_then(|values| {
            values.into_iter().map(|(name, value)| Ok((name, escape::from_json(value)?))).collect()
        });
        return converted.map_err(|error| json::syntax_error(name, &error));
    }
    let refusal = |at: usize, problem: &str| {
        Error::usage(format!("{name}:{}: {problem}", input::line_at(text, at)))
            .hint("write one NAME = VALUE a line, in HCL, or use JSON")
    };
    let (tokens, mut variables) = (outline::tokens(Lexer::hcl(text)), BTreeMap::new());
    for item in outline::items(&tokens).map_err(|at| refusal(at, "the variable file is not valid HCL"))? {
        let (key, at) = (item.name.text, item.name.start);
        let (None, Some(first), Some(last)) = (&item.labels, item.inside.first(), item.inside.last()) else {
            return Err(refusal(at, &format!("a variable file holds no blocks, and this one has \"{key}\"")));
        };
        if variables.insert(key.into(), text[first.start..last.end()].into()).is_some() {
            return Err(refusal(at, &format!("\"{key}\" is set twice")));
        }
    }
    Ok(variables)
}
