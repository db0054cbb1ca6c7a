// Finds the part of a JSON Schema that describes a value. It is read for wording alone, so a miss costs only a title.

const DEEPEST = 8;

export class Guide {
  /** `schemas` all describe one value. References are followed, and alternatives are all kept. */
  constructor(root, schemas = [root]) {
    this.root = root;
    this.schemas = [...new Set(schemas.flatMap((schema) => this.#unfold(schema, 0)))];
    // A referenced model's title names its type, as "Diagnosis" does, and not the field that holds it.
    this.title = agreed(schemas, "title");
    this.description = agreed(schemas, "description") ?? agreed(this.schemas, "description");
  }

  property(name) {
    const own = (schema) => (Object.hasOwn(schema.properties ?? {}, name) ? schema.properties[name] : null);
    const named = this.schemas.map(own).filter(Boolean);
    if (named.length) return new Guide(this.root, named);
    // Here the key is data, and a title that all keys share would hide it.
    const shared = this.schemas.map((schema) => ({ allOf: [schema.additionalProperties] }));
    return new Guide(this.root, shared);
  }

  item(place) {
    return new Guide(
      this.root,
      this.schemas.map((schema) => schema.prefixItems?.[place] ?? schema.items),
    );
  }

  #unfold(schema, depth) {
    if (!schema || typeof schema !== "object" || depth > DEEPEST) return [];
    const steps = schema.$ref?.startsWith("#") ? schema.$ref.split("/").slice(1) : null;
    const target = steps?.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], this.root);
    const others = [target, schema.allOf, schema.anyOf, schema.oneOf].flat();
    return [schema, ...others.flatMap((other) => this.#unfold(other, depth + 1))];
  }
}

/** Where alternatives word a field differently, none of them is used: it could be the wrong one. */
function agreed(schemas, keyword) {
  const found = new Set(schemas.map((schema) => schema?.[keyword]).filter((text) => typeof text === "string"));
  return found.size === 1 ? [...found][0] : undefined;
}
