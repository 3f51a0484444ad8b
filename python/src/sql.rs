//! A statement's text without its literals, so that all its runs are counted together.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dialect {
    Postgresql,
    Mysql,
    /// In the mode `NO_BACKSLASH_ESCAPES`.
    PlainMysql,
    Sqlite,
}

/// What comes after so many is left out.
const MOST_TOKENS: usize = 20_000;
const VALUE: &str = "?";
const LIST: &str = "...";

#[derive(Clone, Copy)]
struct Token<'a> {
    text: &'a str,
    follows_space: bool,
}

pub fn normalise(dialect: Dialect, sql: &str) -> String {
    let mut scanner = Scanner { dialect, sql, at: 0, has_escapes: false };
    let mut output = Output { dialect, tokens: Vec::new(), groups: Vec::new(), in_list: false };
    while output.tokens.len() < MOST_TOKENS
        && let Some(token) = scanner.token()
    {
        output.push(token, scanner.byte(0) == b'.');
    }
    while output.tokens.pop_if(|last| last.text == ";").is_some() {}
    let mut text = String::new();
    for token in output.tokens {
        if token.follows_space && !text.is_empty() {
            text.push(' ');
        }
        text.push_str(token.text);
    }
    text
}

fn is_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte >= 0x80
}

fn is_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Cuts text into tokens, of which each literal and each placeholder is `?`.
struct Scanner<'a> {
    dialect: Dialect,
    sql: &'a str,
    at: usize,
    /// Whether the last token was an `E'...'`, which a string on the next line continues.
    has_escapes: bool,
}

impl<'a> Scanner<'a> {
    fn byte(&self, ahead: usize) -> u8 {
        self.sql.as_bytes().get(self.at + ahead).copied().unwrap_or(0)
    }

    fn is_done(&self) -> bool {
        self.at >= self.sql.len()
    }

    fn is_mysql(&self) -> bool {
        matches!(self.dialect, Dialect::Mysql | Dialect::PlainMysql)
    }

    fn skip(&mut self, wanted: impl Fn(u8) -> bool) {
        while !self.is_done() && wanted(self.byte(0)) {
            self.at += 1;
        }
    }

    fn skip_past(&mut self, end: &str) {
        let found = self.sql[self.at..].find(end);
        self.at = found.map_or(self.sql.len(), |found| self.at + found + end.len());
    }

    fn skip_blanks(&mut self) {
        while !self.is_done() {
            match (self.byte(0), self.byte(1)) {
                (..=b' ', _) => self.at += 1,
                (b'-', b'-') if !self.is_mysql() || self.byte(2) <= b' ' => self.skip_past("\n"),
                (b'#', _) if self.is_mysql() => self.skip_past("\n"),
                (b'/', b'*') => self.skip_comment(),
                _ => break,
            }
        }
    }

    fn skip_comment(&mut self) {
        let mut depth = 1;
        self.at += 2;
        while depth > 0 && !self.is_done() {
            let change = match (self.byte(0), self.byte(1)) {
                (b'/', b'*') if self.dialect == Dialect::Postgresql => 1,
                (b'*', b'/') => -1,
                _ => 0,
            };
            depth += change;
            self.at += if change == 0 { 1 } else { 2 };
        }
    }

    /// Says whether it was closed.
    fn skip_quoted(&mut self, has_escapes: bool) -> bool {
        let quote = self.byte(0);
        self.at += 1;
        while !self.is_done() {
            let (byte, next) = (self.byte(0), self.byte(1));
            let is_pair = (byte == b'\\' && has_escapes) || (byte == quote && next == quote);
            self.at += 1 + usize::from(is_pair);
            if byte == quote && !is_pair {
                return true;
            }
        }
        false
    }

    fn skip_number(&mut self) {
        let is_hex = self.byte(1) | 0x20 == b'x';
        loop {
            self.skip(|byte| is_word(byte) || byte == b'.');
            let is_exponent = !is_hex && self.sql.as_bytes()[self.at - 1] | 0x20 == b'e';
            if !is_exponent || !matches!(self.byte(0), b'+' | b'-') {
                return;
            }
            self.at += 1;
        }
    }

    fn token(&mut self) -> Option<Token<'a>> {
        let before = self.at;
        self.skip_blanks();
        let start = self.at;
        if self.is_done() {
            return None;
        }
        let text = if self.skip_token() { VALUE } else { &self.sql[start..self.at] };
        Some(Token { text, follows_space: start > before })
    }

    /// Says whether it was a value.
    fn skip_token(&mut self) -> bool {
        let (start, continues) = (self.at, std::mem::take(&mut self.has_escapes));
        let is_sqlite = self.dialect == Dialect::Sqlite;
        match (self.byte(0), self.byte(1)) {
            (b'"', _) if !self.is_mysql() => return !self.skip_quoted(false),
            (b'`', _) if self.dialect != Dialect::Postgresql => return !self.skip_quoted(false),
            (b'[', _) if is_sqlite => {
                self.skip_past("]");
                return !self.sql[start..self.at].ends_with(']');
            }
            (b'\'' | b'"', _) => {
                self.has_escapes = continues;
                self.skip_quoted(continues || self.dialect == Dialect::Mysql);
            }
            (b'0'..=b'9', _) | (b'.', b'0'..=b'9') => self.skip_number(),
            (b'%', b'(') => {
                // Otherwise it is a remainder, of something in brackets.
                let name = self.sql[start + 2..].bytes().take_while(|&byte| is_word(byte)).count();
                let is_named = self.byte(2 + name) == b')' && is_word(self.byte(3 + name));
                self.at += if is_named { 3 + name } else { 1 };
                self.skip(|byte| is_named && is_word(byte));
                return is_named;
            }
            (b'%', b's' | b'b' | b't') if !is_word(self.byte(2)) => self.at += 2,
            (b'?', _) | (b'$', b'0'..=b'9') => {
                self.at += 1;
                self.skip(|byte| byte.is_ascii_digit());
            }
            (b':' | b'@' | b'$', next) if is_sqlite && is_word(next) => {
                self.at += 1;
                self.skip(is_word);
            }
            (b'$', _) if self.dialect == Dialect::Postgresql => {
                self.at += 1;
                self.skip(is_word);
                if self.byte(0) == b'$' {
                    self.at += 1;
                    self.skip_past(&self.sql[start..self.at]);
                }
            }
            (b'u' | b'U', b'&') if self.byte(2) == b'\'' => {
                self.at += 2;
                return self.skip_token();
            }
            (first, _) if is_word(first) => {
                self.skip(|byte| is_word(byte) || byte == b'$');
                let word = &self.sql[start..self.at];
                if self.byte(0) == b'\'' && (word.len() == 1 || first == b'_') {
                    self.has_escapes = self.dialect == Dialect::Postgresql && is_any(word, &["e"]);
                    return self.skip_token();
                }
                return is_any(word, &["true", "false"]);
            }
            (first, next) => {
                self.at += if first == b':' && next == b':' { 2 } else { 1 };
                return false;
            }
        }
        true
    }
}

/// Gathers tokens, and makes lists of any length alike.
struct Output<'a> {
    dialect: Dialect,
    tokens: Vec<Token<'a>>,
    /// Where each open bracket is.
    groups: Vec<usize>,
    /// Whether the last keyword was `VALUES` or `IN`.
    in_list: bool,
}

impl<'a> Output<'a> {
    fn back(&self, steps: usize) -> &'a str {
        self.tokens.len().checked_sub(steps).map_or("", |at| self.tokens[at].text)
    }

    fn is_value(&self, text: &str, precedes_dot: bool) -> bool {
        let (last, first) = (self.back(1), text.as_bytes()[0]);
        let names_savepoint = is_any(last, &["savepoint", "release"])
            && self.tokens.len() <= 4
            && is_any(self.tokens[0].text, &["savepoint", "release", "rollback"])
            || is_any(last, &["to"]) && is_any(self.back(2), &["rollback"]);
        // SQLite takes a name in double quotes for a string, if no column has it.
        let may_be_string = self.dialect == Dialect::Sqlite
            && first == b'"'
            && !precedes_dot
            && last != "."
            && (self.in_list
                || is_any(last, &["=", "<", ">", "|", "like", "glob", "match", "is", "between"])
                || is_any(last, &["not"]) && is_any(self.back(2), &["is"])
                || is_any(last, &["and"]) && is_any(self.back(3), &["between"]));
        text == VALUE
            || may_be_string
            || names_savepoint && !is_any(text, &["savepoint"])
            || is_any(text, &["null"]) && !is_any(last, &["is", "not"])
    }

    fn push(&mut self, mut token: Token<'a>, precedes_dot: bool) {
        if self.is_value(token.text, precedes_dot) {
            token.text = VALUE;
            let is_sign =
                self.back(1) == "-" && is_any(self.back(2), &["(", "[", ",", "=", "<", ">"]);
            if is_sign && let Some(sign) = self.tokens.pop() {
                token.follows_space = sign.follows_space;
            }
            // One value stands for all that follow it in a list.
            if self.in_list && self.back(1) == "," && self.back(2) == VALUE {
                self.tokens.pop();
                return;
            }
        } else if is_word(token.text.as_bytes()[0]) {
            if self.in_list && self.back(1) == "::" && self.back(2) == VALUE {
                self.tokens.pop();
                return;
            }
            let is_argument = self.in_list && !self.groups.is_empty();
            self.in_list = is_any(token.text, &["values", "in", "array"])
                || is_argument && !is_any(token.text, &["select", "and", "or", "from", "on"]);
        }
        self.tokens.push(token);
        match token.text {
            "(" | "[" => self.groups.push(self.tokens.len() - 1),
            ")" | "]" => self.close_group(),
            _ => {}
        }
    }

    fn close_group(&mut self) {
        let Some(start) = self.groups.pop().filter(|_| self.in_list) else { return };
        if let [_, only, end] = &mut self.tokens[start..]
            && only.text == VALUE
        {
            (*only, end.follows_space) = (Token { text: LIST, follows_space: false }, false);
        }
        let (before, group) = self.tokens.split_at(start);
        if let [before @ .., comma] = before
            && comma.text == ","
            && let Some(from) = before.len().checked_sub(group.len())
            && before[from..].iter().zip(group).all(|(one, other)| one.text == other.text)
        {
            self.tokens.truncate(start - 1);
        }
    }
}
