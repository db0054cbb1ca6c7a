// Medplum's validator and FHIR router, for tests/support/fhir.py. Each line in is a request, and each line out its answer.
// The argument is a folder in which @medplum/core, @medplum/definitions and @medplum/fhir-router are installed.

import { createRequire } from "node:module";
import { resolve } from "node:path";
import { createInterface } from "node:readline";

const require = createRequire(resolve(process.argv[2], "package.json"));
const core = require("@medplum/core");
const { readJson } = require("@medplum/definitions");
const { FhirRouter, MemoryRepository } = require("@medplum/fhir-router");

core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-types.json"));
core.indexStructureDefinitionBundle(readJson("fhir/r4/profiles-resources.json"));
core.indexSearchParameterBundle(readJson("fhir/r4/search-parameters.json"));
const [router, repository] = [new FhirRouter(), new MemoryRepository()];

async function answer({ method, url, body }) {
  // An error is thrown, and warnings are returned.
  const warnings = body ? [body, ...body.entry.map(({ resource }) => resource)].flatMap((each) => core.validateResource(each)) : [];
  const unexpected = warnings.filter(({ details }) => !details.text.includes('got "urn:uuid:'));
  if (unexpected.length) return { problem: unexpected };
  const request = { method, url, body, pathname: "", params: {}, query: {}, config: { transactions: true } };
  const [outcome, result] = await router.handleRequest(request, repository);
  return core.isOk(outcome) ? result : { problem: outcome };
}

for await (const line of createInterface({ input: process.stdin })) {
  console.log(JSON.stringify(await answer(JSON.parse(line)).catch((error) => ({ problem: error.message }))));
}
