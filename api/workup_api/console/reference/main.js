// /docs: renders the OpenAPI document. Routes and schemas expand in place, and each has its own URL fragment.

import { getJson } from "../core/api.js";
import { h, setChildren } from "../core/dom.js";
import { card, emptyState, heading, table } from "../components/widgets.js";
import { curlCommand, sampleResponse } from "./samples.js";
import { fieldsTable, resolveRef, typeLabel, withInlineCode } from "./schemas.js";

const main = document.querySelector("main");
const slug = (tag) => `section-${tag.toLowerCase().replace(/\W+/g, "-")}`;

function referencePage(spec) {
  const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method: method.toUpperCase() })),
  );
  const groups = Map.groupBy(operations, (operation) => operation.tags[0]);
  const sections = [...groups].map(([tag, routes]) => [tag, routes.map((each) => routeEntry(each, spec))]);
  sections.push(["Schemas", Object.entries(spec.components.schemas).map(schemaEntry)]);
  const intro = card(
    "Calling the API",
    h("p", withInlineCode("Requests and responses are JSON. Send your key as `Authorization: Bearer KEY`.")),
    h(
      "p",
      withInlineCode(
        "A job or a work-up is stored before the API responds with 202. Poll it with `?wait=`, or follow its events.",
      ),
    ),
    ...walkThrough(operations, spec),
  );
  return [
    heading("API reference", {
      below: `${spec.info.description} Version ${spec.info.version}.`,
      tools: h("a.button", { href: "openapi.json" }, "openapi.json"),
    }),
    h(
      "div.reference",
      h(
        "nav",
        { "aria-label": "Sections" },
        sections.map(([tag]) => h("a", { href: `#${slug(tag)}` }, tag)),
      ),
      h(
        "div.stack",
        intro,
        sections.map(([tag, items]) => h("section.card", { id: slug(tag) }, h("header", h("h2", tag)), items)),
      ),
    ),
  ];
}

function walkThrough(operations, spec) {
  const [submit, read] = ["submit_job", "get_job"].map((id) => operations.find((each) => each.operationId === id));
  const { id, status, queue_position } = sampleResponse(submit, spec);
  const { status: ended, error, result } = sampleResponse(read, spec);
  const abridged = (answer) => h("div.sample", h("code", JSON.stringify(answer).replace(/\}$/, ", …}")));
  return [
    h("h3", "1. Submit a job"),
    h("pre", curlCommand(submit, spec)),
    abridged({ id, status, queue_position }),
    h("h3", "2. Wait for it"),
    h(
      "p",
      withInlineCode(
        "Set `JOB_ID` to that `id`. Repeat the request until `status` is `succeeded`, `failed` or `cancelled`.",
      ),
    ),
    h("pre", curlCommand(read, spec, "?wait=60")),
    abridged({ id, status: ended, error, result: { text: result.text, json: result.json, cut: result.cut } }),
    h(
      "p",
      withInlineCode("A case goes through every stage in the same way, with "),
      h("a", { href: "#submit_workup" }, "POST /v1/workups"),
      withInlineCode(". Each stage's output is then in `jobs`."),
    ),
  ];
}

function routeEntry(operation, spec) {
  const { method, path, summary, description, parameters, requestBody, responses, security } = operation;
  const body = requestBody?.content["application/json"]?.schema;
  const answer = sampleResponse(operation, spec);
  const parameterColumns = {
    Name: (each) => h("code", each.name),
    In: (each) => each.in,
    Type: (each) => typeLabel(each.schema),
    About: (each) => withInlineCode(each.description),
  };
  const answerColumns = {
    Status: ([status]) => (status === "default" ? "Other" : status),
    Meaning: ([, answer]) => answer.description,
    Body: ([, { content }]) =>
      Object.entries(content).map(([media, { schema }]) => (schema ? typeLabel(schema) : media)),
  };
  return h(
    "details.entry",
    { id: operation.operationId },
    h(
      "summary",
      h(`span.method.${method.toLowerCase()}`, method),
      h("code", path),
      h("span.muted", withInlineCode(summary)),
    ),
    h(
      "div.body",
      description.split("\n\n").map((paragraph) => h("p", withInlineCode(paragraph))),
      !security.length && h("p", "It needs no key."),
      h("h3", "Example"),
      h("pre", curlCommand(operation, spec)),
      answer && [h("h3", "Sample response"), sampleBlock(answer)],
      parameters.length > 0 && [h("h3", "Parameters"), table("Parameters", parameterColumns, parameters)],
      body && [h("h3", "Body: ", typeLabel(body)), fieldsTable(resolveRef(body, spec))],
      h("h3", "Responses"),
      table("Responses", answerColumns, Object.entries(responses)),
    ),
  );
}

// A long sample scrolls, and must be focusable so that the keyboard can scroll it.
function sampleBlock(answer) {
  return h("div.sample", { tabindex: 0 }, h("code", JSON.stringify(answer, null, 2)));
}

function schemaEntry([name, schema]) {
  const about = schema.description && h("p", withInlineCode(schema.description));
  return h(
    "details.entry",
    { id: `schema-${name}` },
    h("summary", h("code", name)),
    h("div.body", about, fieldsTable(schema)),
  );
}

function openLinkedEntry() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.tagName === "DETAILS") target.open = true;
  target?.scrollIntoView();
}

await getJson("openapi.json").then(
  (spec) => setChildren(main, referencePage(spec)),
  (error) => setChildren(main, heading("API reference"), emptyState(error.message)),
);
addEventListener("hashchange", openLinkedEntry);
openLinkedEntry();
