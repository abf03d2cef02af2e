//! A flag and a `SLUICEGATE_*` variable for each setting.

use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};

use crate::model::{SETTINGS, SettingScope, Settings};

pub const WATCHING: u8 = SettingScope::Watching as u8;
pub const GATING: u8 = SettingScope::Gating as u8;
pub const STARTING: u8 = SettingScope::Starting as u8;
pub const SUBMITTING: u8 = SettingScope::Submitting as u8;

/// The flags of every setting whose `SettingScope` is `SCOPE` or an earlier one.
pub struct SettingFlags<const SCOPE: u8>(pub Settings);

impl<const SCOPE: u8> Args for SettingFlags<SCOPE> {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().filter(|setting| setting.scope as u8 <= SCOPE).map(|setting| {
            // An empty variable counts as unset.
            let parser = |text: &str| {
                if text.is_empty() { Ok(()) } else { setting.check(text) }.map(|()| text.to_owned())
            };
            let flag = Arg::new(setting.name)
                .long(setting.name.replace('_', "-"))
                .env(format!("SLUICEGATE_{}", setting.name.to_uppercase()))
                .help(setting.help)
                .help_heading("Gate")
                .value_parser(parser);
            match setting.value_name {
                Some(name) if setting.is_list() => flag.value_name(name).action(ArgAction::Append),
                Some(name) => flag.value_name(name),
                None => {
                    flag.value_name("BOOL").num_args(0..=1).require_equals(true).default_missing_value("true")
                }
            }
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl<const SCOPE: u8> FromArgMatches for SettingFlags<SCOPE> {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = SETTINGS.iter().filter(|setting| setting.scope as u8 <= SCOPE).filter_map(|setting| {
            let texts: Vec<&str> = matches
                .get_many::<String>(setting.name)?
                .map(String::as_str)
                .filter(|text| !text.is_empty())
                .collect();
            (!texts.is_empty()).then(|| (setting.name.into(), texts.join(",")))
        });
        Ok(Self(Settings(given.collect())))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        self.0 = Self::from_arg_matches(matches)?.0.over(self.0.clone());
        Ok(())
    }
}
