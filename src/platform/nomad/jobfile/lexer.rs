//! Splits HCL into tokens, to tell code from text. It neither recurses nor fails, so it takes a file that is
//! too deep for a parser, and one that still has placeholders.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A name or a number.
    Word,
    /// A bracket, a quote, the first line of a heredoc, `${` or `%{`.
    Open,
    Close,
    /// A run of plain text in a string or heredoc, as it is written.
    Text,
    Comment,
    Newline,
    /// One character of any other kind.
    Symbol,
    /// Ends what was left open, or is a bracket that closes nothing.
    Broken,
}

/// The kind of text that surrounds a token. `Open` and `Close` count as outside what they enclose.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Context {
    Code,
    Quotes,
    Heredoc,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
    pub context: Context,
    pub depth: usize,
}

pub struct Lexer<'a> {
    source: &'a str,
    at: usize,
    /// The brackets, strings and heredocs that are open, each with the text that closes it.
    open: Vec<(Context, &'a str)>,
    outermost: Context,
    /// False for JSON, whose strings are plain.
    has_templates: bool,
}

impl<'a> Lexer<'a> {
    pub fn hcl(source: &'a str) -> Self {
        Self { source, at: 0, open: Vec::new(), outermost: Context::Code, has_templates: true }
    }

    pub fn json(source: &'a str) -> Self {
        Self { has_templates: false, ..Self::hcl(source) }
    }

    /// A lexer for the contents of a string in HCL's JSON syntax, where a string is a template.
    pub fn template(source: &'a str) -> Self {
        Self { outermost: Context::Heredoc, ..Self::hcl(source) }
    }

    fn context(&self) -> Context {
        self.open.last().map_or(self.outermost, |(context, _)| *context)
    }

    fn token(&mut self, kind: Kind, length: usize) -> Token<'a> {
        let start = self.at;
        self.at += length;
        let text = &self.source[start..self.at];
        Token { kind, text, start, context: self.context(), depth: self.open.len() }
    }

    fn opening(&mut self, length: usize, inside: Context, closer: &'a str) -> Token<'a> {
        let token = self.token(Kind::Open, length);
        self.open.push((inside, closer));
        token
    }

    fn closing(&mut self, kind: Kind, length: usize) -> Token<'a> {
        self.open.pop();
        self.token(kind, length)
    }

    fn code(&mut self, rest: &'a str, first: char) -> Token<'a> {
        let until = |end: Option<usize>| end.unwrap_or(rest.len());
        match first {
            '\n' => self.token(Kind::Newline, 1),
            '"' => self.opening(1, Context::Quotes, "\""),
            '{' => self.opening(1, Context::Code, "}"),
            '[' => self.opening(1, Context::Code, "]"),
            '(' => self.opening(1, Context::Code, ")"),
            '}' | ']' | ')' if self.open.last().is_some_and(|(_, closer)| rest.starts_with(closer)) => {
                self.closing(Kind::Close, 1)
            }
            '}' | ']' | ')' => self.token(Kind::Broken, 1),
            _ if first == '#' || rest.starts_with("//") => self.token(Kind::Comment, until(rest.find('\n'))),
            _ if rest.starts_with("/*") => match rest[2..].find("*/") {
                Some(end) => self.token(Kind::Comment, end + 4),
                None => self.token(Kind::Broken, rest.len()),
            },
            _ if let Some((marker, length)) = heredoc(rest) => self.opening(length, Context::Heredoc, marker),
            // A dash can be part of a name, but after a number it is a minus.
            _ if first.is_ascii_digit() => {
                self.token(Kind::Word, until(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '.')))
            }
            _ if first != '-' && is_in_name(first) => self.token(Kind::Word, name(rest).len()),
            _ => self.token(Kind::Symbol, first.len_utf8()),
        }
    }

    fn text(&mut self, rest: &'a str, context: Context) -> Token<'a> {
        let is_quoted = context == Context::Quotes;
        if !is_quoted && self.source[..self.at].ends_with('\n') {
            let line = rest.split('\n').next().unwrap_or_default();
            if self.open.last().is_some_and(|(_, marker)| line.trim() == *marker) {
                return self.closing(Kind::Close, line.len());
            }
        }
        let mut length = 0;
        loop {
            length += match &rest.as_bytes()[length..] {
                [] => break,
                [b'"' | b'\n', ..] if is_quoted => break,
                [b'$' | b'%', b'{', ..] if self.has_templates => break,
                [b'$', b'$', b'{', ..] | [b'%', b'%', b'{', ..] => 3,
                [b'\\', b'"' | b'\\', ..] if is_quoted => 2,
                // The next line may end the heredoc.
                [b'\n', ..] => return self.token(Kind::Text, length + 1),
                _ => 1,
            };
        }
        match (length, rest.as_bytes()) {
            (1.., _) => self.token(Kind::Text, length),
            (_, [b'"', ..]) => self.closing(Kind::Close, 1),
            (_, [b'\n', ..]) => self.closing(Kind::Broken, 0),
            _ => self.opening(2, Context::Code, "}"),
        }
    }
}

impl<'a> Iterator for Lexer<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        let (context, mut rest) = (self.context(), &self.source[self.at..]);
        if context == Context::Code {
            rest = rest.trim_start_matches([' ', '\t', '\r']);
            self.at = self.source.len() - rest.len();
        }
        match (rest.chars().next(), context) {
            (None, _) => (!self.open.is_empty()).then(|| self.closing(Kind::Broken, 0)),
            (Some(first), Context::Code) => Some(self.code(rest, first)),
            (Some(_), _) => Some(self.text(rest, context)),
        }
    }
}

impl Token<'_> {
    pub fn end(&self) -> usize {
        self.start + self.text.len()
    }

    pub fn is(&self, kind: Kind, text: &str) -> bool {
        self.kind == kind && self.text == text
    }
}

/// The marker of a heredoc that starts here, and the length of its first line.
fn heredoc(text: &str) -> Option<(&str, usize)> {
    let rest = text.strip_prefix("<<-").or_else(|| text.strip_prefix("<<"))?;
    let marker = Some(name(rest)).filter(|marker| !marker.is_empty())?;
    let body = rest[marker.len()..].trim_start_matches('\r').strip_prefix('\n')?;
    Some((marker, text.len() - body.len()))
}

fn name(text: &str) -> &str {
    &text[..text.find(|c| !is_in_name(c)).unwrap_or(text.len())]
}

fn is_in_name(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '-' || !c.is_ascii()
}
