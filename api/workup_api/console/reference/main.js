// /docs: the OpenAPI document, laid out for reading. Routes and schemas open in place, and each has an address.

import { get } from "../core/api.js";
import { fill, h } from "../core/dom.js";
import { card, empty, heading, table } from "../parts/widgets.js";
import { curl, sampleAnswer } from "./samples.js";
import { fields, prose, resolve, typeOf } from "./schemas.js";

const main = document.querySelector("main");
const slug = (tag) => `section-${tag.toLowerCase().replace(/\W+/g, "-")}`;

function page(spec) {
  const operations = Object.entries(spec.paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({ ...operation, path, method: method.toUpperCase() })),
  );
  const groups = Map.groupBy(operations, (operation) => operation.tags[0]);
  const sections = [...groups].map(([tag, routes]) => [tag, routes.map((each) => route(each, spec))]);
  sections.push(["Schemas", Object.entries(spec.components.schemas).map(model)]);
  const intro = card(
    "Calling the API",
    h("p", prose("Bodies and answers are JSON. Send your key as `Authorization: Bearer KEY`.")),
    h("p", prose("A job or a work-up is stored before its 202. Read it with `?wait=`, or follow its events.")),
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
  const { id, status, queue_position } = sampleAnswer(submit, spec);
  const { status: ended, error, result } = sampleAnswer(read, spec);
  const abridged = (answer) => h("div.sample", h("code", JSON.stringify(answer).replace(/\}$/, ", …}")));
  return [
    h("h3", "1. Submit a job"),
    h("pre", curl(submit, spec)),
    abridged({ id, status, queue_position }),
    h("h3", "2. Wait for it"),
    h("p", prose("Set `JOB_ID` to that `id`. Ask again until `status` is `succeeded`, `failed` or `cancelled`.")),
    h("pre", curl(read, spec, "?wait=60")),
    abridged({ id, status: ended, error, result: { text: result.text, json: result.json, cut: result.cut } }),
    h(
      "p",
      prose("A case goes through every stage in the same way, with "),
      h("a", { href: "#submit_workup" }, "POST /v1/workups"),
      prose(". Each stage's output is then in `jobs`."),
    ),
  ];
}

function route(operation, spec) {
  const { method, path, summary, description, parameters, requestBody, responses, security } = operation;
  const body = requestBody?.content["application/json"]?.schema;
  const answer = sampleAnswer(operation, spec);
  const parameterColumns = {
    Name: (each) => h("code", each.name),
    In: (each) => each.in,
    Type: (each) => typeOf(each.schema),
    About: (each) => prose(each.description),
  };
  const answerColumns = {
    Status: ([status]) => (status === "default" ? "Other" : status),
    Meaning: ([, answer]) => answer.description,
    Body: ([, { content }]) => Object.entries(content).map(([media, { schema }]) => (schema ? typeOf(schema) : media)),
  };
  return h(
    "details.entry",
    { id: operation.operationId },
    h("summary", h(`span.method.${method.toLowerCase()}`, method), h("code", path), h("span.muted", prose(summary))),
    h(
      "div.body",
      h("p", prose(description), !security.length && " It needs no key."),
      h("h3", "Example"),
      h("pre", curl(operation, spec)),
      answer && [h("h3", "Sample answer"), sample(answer)],
      parameters.length > 0 && [h("h3", "Parameters"), table("Parameters", parameterColumns, parameters)],
      body && [h("h3", "Body: ", typeOf(body)), fields(resolve(body, spec))],
      h("h3", "Answers"),
      table("Answers", answerColumns, Object.entries(responses)),
    ),
  );
}

// A long one scrolls, which the keyboard can do only where it has focus.
function sample(answer) {
  return h("div.sample", { tabindex: 0 }, h("code", JSON.stringify(answer, null, 2)));
}

function model([name, schema]) {
  const about = schema.description && h("p", prose(schema.description));
  return h(
    "details.entry",
    { id: `schema-${name}` },
    h("summary", h("code", name)),
    h("div.body", about, fields(schema)),
  );
}

function reveal() {
  const target = document.getElementById(location.hash.slice(1));
  if (target?.tagName === "DETAILS") target.open = true;
  target?.scrollIntoView();
}

await get("openapi.json").then(
  (spec) => fill(main, page(spec)),
  (error) => fill(main, heading("API reference"), empty(error.message)),
);
addEventListener("hashchange", reveal);
reveal();
