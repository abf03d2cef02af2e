//! The status page, in a real browser.

use sluicegate_lab::{Browser, install::did_not_run};

use crate::support::*;

const HOSTILE: &str = "<img/src=\"x\"/onerror=window.pwned=1>";

fn tab_to(browser: &mut Browser, condition: &str) -> anyhow::Result<()> {
    for _ in 0..30 {
        browser.press("Tab")?;
        if browser.evaluate(condition)? == true {
            return Ok(());
        }
    }
    anyhow::bail!("the keyboard never gets to where {condition}")
}

#[test]
fn with_the_token_it_steers_a_rollout_after_a_confirmation_and_fits_a_phone() -> anyhow::Result<()> {
    let Ok(mut browser) = Browser::start().inspect_err(did_not_run) else { return Ok(()) };
    let case = Case::shared();
    case.deploy(&case.job(0).count(1));
    let supervisor = case.supervise().with_api_token().serving();
    let flags =
        ["--detach", "--label", "ticket=412", "--label", "run=javascript:alert(1)", "--reason", "the fix"];
    case.run(&case.job(1).count(1).sick()).by("ana").args(&flags).exits(0);
    let held = supervisor.shows("503");
    let link = format!("{}/#{}", supervisor.url, held["id"].as_str().unwrap());
    let phone = json!({"width": 375, "height": 700, "deviceScaleFactor": 1, "mobile": true});
    browser.call("Emulation.setDeviceMetricsOverride", phone)?;
    browser.call("Page.navigate", json!({"url": link}))?;
    browser.shows("Started by ana: the fix · run=javascript:alert(1) · ticket=412")?;
    let card = "document.querySelector('#live .linked')";
    let facts = format!(
        "[{card}.scrollWidth <= {card}.clientWidth, document.querySelectorAll('.orders button').length]"
    );
    assert_eq!(browser.evaluate(&facts)?, json!([true, 0]));
    for (words, is_hidden) in [("ticket=9", true), ("TICKET=412 failing", false), ("", false)] {
        let filter =
            format!("filter.value = '{words}'; filter.dispatchEvent(new Event('input')); {card}.hidden");
        assert_eq!(browser.evaluate(&filter)?, is_hidden);
    }

    browser.evaluate("unlock.click()")?;
    browser.call("Input.insertText", json!({"text": TOKEN}))?;
    browser.press("Enter")?;
    for (verb, done) in [
        ("pause", "paused by the API"),
        ("resume", "resumed by the API"),
        ("freeze", "is frozen by the API"),
        ("approve", "approved by the API"),
        ("rollback", "Started by the API"),
    ] {
        let list = if verb == "rollback" { "#past" } else { "#live" };
        let click = format!(
            "[...document.querySelectorAll('{list} .orders button')].filter(it => it.textContent === '{verb}').map(it => it.click()).length"
        );
        eventually(verb, || browser.evaluate(&click).unwrap() == 1);
        browser.press("Enter")?;
        assert_eq!(browser.evaluate("order.open")?, true, "it needs a reason");
        browser.call("Input.insertText", json!({"text": format!("I {verb}")}))?;
        browser.press("Enter")?;
        browser.shows(&format!("{done}: I {verb}"))?;
    }
    eventually("the rollback's end", || case.history("outcome").len() == 3);
    assert_eq!((case.running_version(), &case.history("rolls_back_to")[0]), (json!("0"), &json!(0)));
    let (status, refusal) = supervisor.post(&held, "rollback", json!({}));
    assert!(status == 409 && refusal["error"].as_str().unwrap().contains("a later rollout"), "{refusal}");
    case.command("unfreeze").exits(0).said("lifted");
    Ok(())
}

#[test]
fn the_page_shows_holds_as_text_and_works_by_keyboard_in_both_themes() -> anyhow::Result<()> {
    let mut browser = match Browser::start() {
        Ok(browser) => browser,
        Err(why) => {
            did_not_run(&why);
            return Ok(());
        }
    };
    let case = Case::shared();
    let supervisor = case.supervise().with_api_token().args(&["--api-private"]).serving();
    let id = format!("{}{HOSTILE}", case.name);
    let job = |version| case.job(version).count(1).manual().set("ID", id.clone());
    case.deploy(&job(1));
    case.submit(&job(2).sick().env("VERSION", HOSTILE));

    browser.call("Page.navigate", json!({"url": supervisor.url}))?;
    browser.shows("API token")?;
    tab_to(&mut browser, "document.activeElement.id === 'token'")?;
    browser.call("Input.insertText", json!({"text": TOKEN}))?;
    browser.press("Enter")?;
    for text in
        [&id, &format!("Output: version {HOSTILE}"), "Held: ", "The healthy deadline is in", "succeeded"]
    {
        browser.shows(text)?;
    }
    assert_eq!(
        browser.evaluate("[window.pwned ?? 0, document.images.length, localStorage.length]")?,
        json!([0, 0, 0])
    );
    let bar = browser.evaluate("document.querySelector('#live .bar').ariaLabel")?;
    assert!(bar.as_str().unwrap().contains("failing "), "{bar}");

    browser.shows("--reason TEXT")?;
    tab_to(&mut browser, "document.activeElement.matches('#live li button')")?;
    browser.press("Enter")?;
    let approve = format!("sluicegate approve '{id}' --reason TEXT");
    assert_eq!(browser.evaluate("getSelection().toString()")?, approve);
    let polls = "performance.getEntriesByType('resource').length";
    let before = browser.evaluate(polls)?.as_u64().unwrap();
    eventually("a refresh", || browser.evaluate(polls).unwrap().as_u64().unwrap() > before + 2);
    assert_eq!(browser.evaluate("document.activeElement.ariaLabel")?, format!("Copy {approve}"));
    tab_to(&mut browser, "document.activeElement.tagName === 'SUMMARY'")?;
    browser.press("Enter")?;
    assert_eq!(browser.evaluate("document.querySelector('details').open")?, true);

    let mut background = |theme: &str| {
        browser.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": theme}]}),
        )?;
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    };
    assert_ne!(background("light")?, background("dark")?);
    let foreign =
        "performance.getEntriesByType('resource').filter(r => !r.name.startsWith(location.origin)).length";
    assert_eq!(browser.evaluate(foreign)?, 0);
    Ok(())
}
