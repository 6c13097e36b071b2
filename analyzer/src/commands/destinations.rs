//! `--format` and `--output`: which formats are written, and where.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command, Error, ValueEnum};

use crate::output::Format;

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub format: Format,
    /// `None` for the command's own stream.
    pub file: Option<PathBuf>,
}

/// Parsed by hand, since the order of the two options matters.
pub struct Destinations(pub Vec<Destination>);

impl clap::Args for Destinations {
    fn augment_args(command: Command) -> Command {
        let format = Arg::new("format").long("format").value_name("FORMAT[=FILE]");
        let output = Arg::new("output").long("output").value_name("FILE");
        command.args([
            format.value_parser(FormatParser).ignore_case(true).action(ArgAction::Append).help(
                "The format of the report, and its file. Repeat it to write several [default: text]",
            ),
            output
                .value_parser(clap::value_parser!(PathBuf))
                .action(ArgAction::Append)
                .help("Write the --format before it to FILE"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for Destinations {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut all = pair(given(matches, "format"), given(matches, "output"))?;
        for destination in &mut all {
            destination.file.take_if(|file| file.as_os_str() == "-");
        }
        all.dedup();
        if all.iter().filter(|it| it.file.is_none()).count() > 1 {
            return Err(mistake("only one format can be printed: write --format FORMAT=FILE"));
        }
        Ok(Self(all))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

/// Each value with its position on the command line.
fn given<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, id: &str) -> Vec<(usize, T)> {
    let values = matches.get_many::<T>(id).into_iter().flatten().cloned();
    matches.indices_of(id).into_iter().flatten().zip(values).collect()
}

fn pair(
    mut formats: Vec<(usize, Destination)>,
    outputs: Vec<(usize, PathBuf)>,
) -> Result<Vec<Destination>, Error> {
    if formats.is_empty() {
        formats.push((0, Destination { format: Format::Text, file: None }));
    }
    // With a file for each format, they pair up in order, whichever of the two comes first.
    let is_even = formats.iter().filter(|(_, it)| it.file.is_none()).count() == outputs.len();
    for (position, file) in outputs {
        let owner = match is_even {
            true => formats.iter_mut().find(|(_, it)| it.file.is_none()),
            false => formats.iter_mut().rfind(|(start, _)| *start < position),
        };
        let Some((_, owner)) = owner.filter(|(_, it)| it.file.is_none()) else {
            return Err(mistake(&format!(
                "--output {} needs a --format before it",
                file.display()
            )));
        };
        owner.file = Some(file);
    }
    Ok(formats.into_iter().map(|(_, destination)| destination).collect())
}

fn mistake(text: &str) -> Error {
    Error::raw(ErrorKind::ArgumentConflict, text)
}

#[derive(Clone)]
struct FormatParser;

impl TypedValueParser for FormatParser {
    type Value = Destination;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        value: &OsStr,
    ) -> Result<Destination, Error> {
        let mut parts = value.as_bytes().splitn(2, |&byte| byte == b'=').map(OsStr::from_bytes);
        let name = parts.next().unwrap_or_default();
        let (format, file) = (EnumValueParser::new().parse_ref(command, arg, name)?, parts.next());
        let is_format =
            |item: &str| Format::from_str(item.split('=').next().unwrap_or(item), true).is_ok();
        let problem = match file.map(OsStr::to_string_lossy) {
            Some(file) if file.is_empty() => "lacks its file",
            Some(file) if file.split(',').skip(1).any(is_format) => {
                "is a list: repeat --format for each"
            }
            _ => return Ok(Destination { format, file: file.map(PathBuf::from) }),
        };
        Err(mistake(&format!("--format {} {problem}", value.display()))
            .format(&mut command.clone()))
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Format::value_variants().iter().filter_map(Format::to_possible_value)))
    }
}
