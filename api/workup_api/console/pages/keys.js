// For an admin: add and revoke keys, and sign people out.

import { getJson, requestJson } from "../core/api.js";
import { loadCaller } from "../core/caller.js";
import { displayName } from "../core/display-names.js";
import { announce, h, setChildren } from "../core/dom.js";
import { formatDateTime, humanize } from "../core/format.js";
import {
  badge,
  errorArea,
  field,
  heading,
  noticeBox,
  openDialog,
  panel,
  select,
  table,
} from "../components/widgets.js";

const ROLES = [
  ["user", "User: submits cases, and reads their own"],
  ["reviewer", "Reviewer: also reads, amends and signs every work-up"],
  ["auditor", "Auditor: reads the ledger and the access log, and no text"],
  ["admin", "Admin: does everything"],
];
const SOURCES = { environment: "In the API's environment", local: "Generated in the data folder" };

export async function keysPage({ signal }) {
  if (!(await loadCaller(signal)).admin) return [heading("Keys"), noticeBox("plain", "This needs an admin.")];
  const { element: problem, guard } = errorArea();
  const outcome = h("div.slot", { role: "status" });
  const lists = h("div.stack");
  let keys;
  const load = async () => {
    const [found, people] = await Promise.all([getJson("v1/keys", signal), getJson("v1/people", signal)]);
    keys = found.items;
    setChildren(lists, keyTable(keys, changed), people.items.length > 0 && peopleTable(people.items, guard, changed));
  };
  const changed = async (said) => {
    setChildren(outcome, said);
    await load().catch(({ message }) => setChildren(problem, noticeBox("bad", "The list is out of date.", message)));
  };
  await load();
  const tools = h("div.buttons", h("button.primary", { onclick: () => askToAdd(keys, changed) }, "Add a key"));
  const below = "A change takes effect at once, and is recorded in the ledger.";
  return [heading("Keys", { below, tools }), problem, outcome, lists];
}

function keyTable(keys, changed) {
  const by = (at, who) => [formatDateTime(at), h("small.muted", " by ", h("bdi", displayName(who)))];
  const revoke = (key) =>
    h("button.danger", { "aria-label": `Revoke ${key.name}`, onclick: () => askToRevoke(key, changed) }, "Revoke");
  const columns = {
    Name: ({ name, id }) => [name, id && h("small.muted.line", id)],
    Role: ({ role }) => humanize(role),
    Added: ({ source, created_at, created_by }) => SOURCES[source] ?? by(created_at, created_by),
    State: ({ revoked_at, revoked_by }) =>
      revoked_at ? [badge("plain", "Revoked"), " ", by(revoked_at, revoked_by)] : badge("good", "Active"),
    Action: (key) => key.id && !key.revoked_at && revoke(key),
  };
  const activeFirst = keys.toSorted((a, b) => Boolean(a.revoked_at) - Boolean(b.revoked_at));
  return panel("API keys", table("API keys", columns, activeFirst));
}

function peopleTable(people, guard, changed) {
  const signOut = async ({ identity, name }) => {
    await requestJson("POST", `v1/people/${identity}/sign-out`);
    await changed(
      noticeBox(
        "good",
        `${name} is signed out.`,
        "To stop them signing in again, remove their groups at the provider.",
      ),
    );
  };
  const columns = {
    Name: ({ name, identity }) => [h("bdi", name), h("small.muted.line", identity)],
    "At the provider": ({ subject }) => subject,
    Sessions: ({ sessions }) => sessions,
    Action: (person) =>
      person.sessions > 0 &&
      h("button", { "aria-label": `Sign out ${person.name}`, onclick: guard(() => signOut(person)) }, "Sign out"),
  };
  return panel("Single sign-on", table("People", columns, people));
}

function askToAdd(keys, changed) {
  const title = "Letters, digits, dots, @, _ and -, with a letter or digit first";
  const name = h("input", { required: true, pattern: "[A-Za-z0-9][\\w.@\\-]{0,63}", title, autocomplete: "off" });
  const role = select(ROLES);
  const warning = h("div.slot", { role: "status" });
  const isTaken = () => keys.some((key) => key.name === name.value && !key.revoked_at);
  name.addEventListener("input", () =>
    setChildren(
      warning,
      isTaken() && noticeBox("warn", "This name has a key already.", "The new one will see the same jobs."),
    ),
  );
  openDialog({
    title: "Add a key",
    content: [field("Name", name, "It owns the key's jobs, and is shown in signatures."), warning, field("Role", role)],
    button: h("button.primary", "Add"),
    work: async () => {
      const body = { name: name.value, role: role.value, additional: isTaken() };
      const { key } = await requestJson("POST", "v1/keys", { body });
      const lead = `Copy the key of ${body.name} now.`;
      await changed(noticeBox("good", lead, "It cannot be shown again.", h("code.secret.line", key)));
    },
  });
}

function askToRevoke({ name, id }, changed) {
  openDialog({
    title: `Revoke the key of ${name}?`,
    content: h("p", "It stops working at once, and its open streams end. Its jobs and signatures stay."),
    button: h("button.danger.primary", "Revoke permanently"),
    work: async () => {
      await requestJson("POST", `v1/keys/${name}/revoke?id=${id}`);
      announce("Revoked.");
      await changed();
    },
  });
}
