//! The attributes, blocks and function calls of an HCL text. What they mean is left to Nomad.

use super::lexer::{Kind, Lexer, Token};

/// An attribute or a block.
pub struct Item<'t, 'a> {
    pub name: Token<'a>,
    /// `None` for an attribute.
    pub labels: Option<Vec<&'a str>>,
    /// The value, or what is between the braces.
    pub inside: &'t [Token<'a>],
}

/// All of the lexer's tokens except comments.
pub fn tokens(lexer: Lexer<'_>) -> Vec<Token<'_>> {
    lexer.filter(|token| token.kind != Kind::Comment).collect()
}

/// The attributes and blocks of a file, or of the inside of a block. The error is the byte offset of something that is
/// neither.
pub fn items<'t, 'a>(body: &'t [Token<'a>]) -> Result<Vec<Item<'t, 'a>>, usize> {
    if let Some(broken) = body.iter().find(|token| token.kind == Kind::Broken) {
        return Err(broken.start);
    }
    let depth = body.first().map_or(0, |first| first.depth);
    let lines = body.split(|token| token.kind == Kind::Newline && token.depth == depth);
    lines.filter_map(<[Token]>::split_first).map(|(name, rest)| item(*name, rest).ok_or(name.start)).collect()
}

fn item<'t, 'a>(name: Token<'a>, rest: &'t [Token<'a>]) -> Option<Item<'t, 'a>> {
    match rest {
        _ if name.kind != Kind::Word => None,
        [equals, inside @ ..] if equals.text == "=" => {
            (!inside.is_empty()).then_some(Item { name, labels: None, inside })
        }
        _ => {
            let (head, block) = rest.split_at(rest.iter().position(|token| token.is(Kind::Open, "{"))?);
            let labels = head.iter().filter(|token| matches!(token.kind, Kind::Word | Kind::Text));
            let inside = block.get(1..block.len() - 1)?;
            Some(Item { name, labels: Some(labels.map(|label| label.text).collect()), inside })
        }
    }
}

impl<'t, 'a> Item<'t, 'a> {
    pub fn is_block(&self, name: &str) -> bool {
        self.labels.is_some() && self.name.text == name
    }

    /// The value of one of this block's attributes.
    pub fn attribute(&self, name: &str) -> Option<&'t [Token<'a>]> {
        let mut items = items(self.inside).ok()?.into_iter();
        items.find(|item| item.labels.is_none() && item.name.text == name).map(|item| item.inside)
    }
}

/// The name of each function that is called.
pub fn calls<'a>(tokens: &[Token<'a>]) -> Vec<&'a str> {
    // Inside brackets, a line may end between a name and its arguments.
    let tokens: Vec<&Token> = tokens.iter().filter(|token| token.kind != Kind::Newline).collect();
    let calls = tokens.windows(2).filter(|pair| pair[0].kind == Kind::Word && pair[1].is(Kind::Open, "("));
    calls.map(|pair| pair[0].text).filter(|name| !matches!(*name, "if" | "in")).collect()
}

#[cfg(test)]
mod tests {
    use hcl::edit::{
        Span,
        expr::FuncCall,
        parser::parse_body,
        structure::Structure,
        visit::{Visit, visit_func_call},
    };
    use proptest::{prelude::*, sample::select};

    use super::*;
    use crate::fuzz;

    const NOISE: &[&str] = &[
        "{", "}", "[", "(", ")", "\"", "\\\"", "\\\\", "$", "%", "$${", "%%{", "#", "//", "/*", "*/", "<<E",
        "E", " ", "\n", "\r\n", "file(", "a = ", "é",
    ];

    /// Expressions in expressions, with noise wherever text can be. Not all of them are valid.
    fn expression() -> impl Strategy<Value = String> {
        const FORMS: &[&str] = &[
            "\"@\"",
            "\"@ ${~}@\"",
            "\"%{ if ~ }@%{ endif }\"",
            "<<E\nx\n@\nE\n",
            "<<-E\n  x@ ${~}E\n  E\n",
            "f(~, ~)",
            "1-file(~)",
            "a-file(~)",
            "[~, # @\n~]",
            "{ k = ~ /* @ */ }",
            "(~ ? ~ : ~)",
            "[for x in [~] : g(x)]",
        ];
        let noise = || prop::collection::vec(select(NOISE), 0..3);
        select(&["1.5e3", "var.a", "true", "\"\""][..]).prop_map(String::from).prop_recursive(
            4,
            12,
            2,
            move |inner| {
                (select(FORMS), inner, noise()).prop_map(|(form, inner, noise)| {
                    // The `hcl` crate accepts some line breaks and bare quotes in a string, but Nomad does not.
                    let fits =
                        |piece: &&str| !form.starts_with('"') || *piece != "\"" && !piece.contains('\n');
                    let noise: String = noise.into_iter().filter(fits).collect();
                    form.split('~')
                        .map(|piece| piece.replace('@', &noise))
                        .collect::<Vec<String>>()
                        .join(&inner)
                })
            },
        )
    }

    #[derive(Default)]
    struct Calls(Vec<String>);

    impl Visit for Calls {
        fn visit_func_call(&mut self, call: &FuncCall) {
            self.0.push(call.name.name.to_string());
            visit_func_call(self, call);
        }
    }

    #[test]
    fn fuzz_the_outline_is_the_one_that_a_parser_finds() {
        let compared = std::cell::Cell::new(0);
        fuzz::check((expression(), expression()), |(first, second)| {
            let text = format!("a = {first}\nblock \"x\" y {{\n b = {second}\n}}\n// end");
            let Ok(body) = parse_body(&text) else { return };
            compared.set(compared.get() + 1);
            let tokens = tokens(Lexer::hcl(&text));
            let ours = items(&tokens).unwrap();
            let starts: Vec<usize> = ours.iter().map(|item| item.name.start).collect();
            assert_eq!(starts, Vec::from_iter(body.iter().map(|item| item.span().unwrap().start)), "{text}");
            for (ours, theirs) in ours.iter().zip(&body) {
                let inner = matches!(theirs, Structure::Block(_)).then(|| items(ours.inside).unwrap().len());
                assert_eq!(inner, theirs.as_block().map(|block| block.body.len()), "{text}");
                assert_eq!(
                    ours.labels.as_ref().map(Vec::len),
                    theirs.as_block().map(|block| block.labels.len())
                );
            }
            let mut theirs = Calls::default();
            theirs.visit_body(&body);
            assert_eq!(calls(&tokens), theirs.0, "{text}");
        });
        assert!(compared.get() > 400, "only {} inputs were valid", compared.get());
    }

    #[test]
    fn fuzz_the_tokens_of_any_text_leave_out_only_spaces_and_leave_nothing_open() {
        fuzz::check(fuzz::text(NOISE), |text| {
            for lexer in [Lexer::hcl(&text), Lexer::json(&text), Lexer::template(&text)] {
                let tokens: Vec<Token> = lexer.collect();
                let dense = |text: &str| text.replace([' ', '\t', '\r'], "");
                assert_eq!(dense(&tokens.iter().map(|token| token.text).collect::<String>()), dense(&text));
                assert!(tokens.last().is_none_or(|last| last.depth == 0));
            }
        });
    }
}
