//! Reads the tables in `abi/`.

/// The kinds of handle, by their C names without `MPI_`.
pub const HANDLES: [&str; 11] =
    ["Comm", "Datatype", "Errhandler", "File", "Group", "Info", "Message", "Op", "Request", "Session", "Win"];

/// Constants of one C type, as (name, value).
pub struct Constants {
    pub kind: &'static str,
    pub values: Vec<(&'static str, &'static str)>,
}

/// How a collective is run.
#[derive(Clone, Copy)]
pub enum Style {
    Blocking,
    Nonblocking,
    Persistent,
}

impl Style {
    /// The parameters that follow the collective's own.
    pub fn parameters(self) -> &'static [&'static str] {
        match self {
            Self::Blocking => &[],
            Self::Nonblocking => &["Request*"],
            Self::Persistent => &["Info", "Request*"],
        }
    }
}

/// One C function.
pub struct Function {
    pub name: String,
    pub module: &'static str,
    /// The name of the table's line, which all of its forms share.
    pub family: &'static str,
    pub parameters: Vec<String>,
    /// `None` for an error code.
    pub returns: Option<&'static str>,
    pub style: Option<Style>,
}

fn lines(table: &'static str) -> impl Iterator<Item = &'static str> {
    table.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn section(word: &str) -> Option<&str> {
    word.strip_prefix('[')?.strip_suffix(']')
}

pub fn constants() -> Vec<Constants> {
    let mut all: Vec<Constants> = Vec::new();
    for word in lines(include_str!("../abi/constants.txt")).flat_map(str::split_whitespace) {
        match section(word) {
            Some(kind) => all.push(Constants { kind, values: Vec::new() }),
            None => all.last_mut().expect("a type comes first").values.push(word.split_once('=').expect("NAME=value")),
        }
    }
    all
}

/// One side of a parameter such as `const int|Count*`.
fn choose(parameter: &str, large: bool) -> String {
    let Some((before, after)) = parameter.split_once('|') else { return parameter.into() };
    let (qualifier, plain) = before.split_at(before.rfind(' ').map_or(0, |space| space + 1));
    let (wide, stars) = after.split_at(after.find('*').unwrap_or(after.len()));
    format!("{qualifier}{}{stars}", if large { wide } else { plain })
}

pub fn functions() -> Vec<Function> {
    let (mut all, mut module) = (Vec::new(), "");
    for line in lines(include_str!("../abi/functions.txt")) {
        if let Some(name) = section(line) {
            module = name;
            continue;
        }
        let (family, rest) = line.split_once('(').expect("parameters follow the name");
        let (own, remark) = rest.split_once(')').expect("parameters end");
        let forms = match remark {
            " in three styles" => vec![
                (family.to_owned(), Some(Style::Blocking)),
                (format!("I{}", family.to_lowercase()), Some(Style::Nonblocking)),
                (format!("{family}_init"), Some(Style::Persistent)),
            ],
            _ => vec![(family.to_owned(), None)],
        };
        for (name, style) in forms {
            for large in [false, true].into_iter().filter(|large| !large || own.contains('|')) {
                let parameters = own.split_terminator(", ").chain(style.map_or(&[][..], Style::parameters).to_vec());
                all.push(Function {
                    name: format!("{name}{}", if large { "_c" } else { "" }),
                    module,
                    family,
                    parameters: parameters.map(|parameter| choose(parameter, large)).collect(),
                    returns: remark.strip_prefix(" -> "),
                    style,
                });
            }
        }
    }
    all
}
