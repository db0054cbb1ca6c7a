// Finds the part of a JSON Schema that describes a value, for labels and forms. Validation is left to the API.

const MAX_DEPTH = 8;

export class SchemaView {
  /** `schemas` all describe one value. References are followed, and alternatives are all kept. */
  constructor(root, schemas = [root]) {
    this.root = root;
    this.schemas = [...new Set(schemas.flatMap((schema) => this.#expand(schema, 0)))];
    // A referenced model's title names its type, as "Diagnosis" does, and not the field that holds it.
    this.title = commonKeyword(schemas, "title");
    this.description = commonKeyword(schemas, "description") ?? commonKeyword(this.schemas, "description");
  }

  keyword(name) {
    return this.schemas.find((schema) => Object.hasOwn(schema, name))?.[name];
  }

  get types() {
    const typeOf = (schema) => schema.type ?? (schema.properties ? "object" : schema.items ? "array" : []);
    return this.schemas.flatMap(typeOf).map((type) => (type === "integer" ? "number" : type));
  }

  /** Whether a value whose current type is `now` should be edited as `type`. A new value starts as an empty string. */
  isA(type, now) {
    return now === type || (this.types.includes(type) && !this.types.includes(now));
  }

  /** The allowed values, if the schema lists them. */
  get options() {
    const own = (schema) => schema.enum ?? (Object.hasOwn(schema, "const") ? [schema.const] : null);
    const isOpen = this.schemas.some((schema) => !own(schema) && schema.type && schema.type !== "null");
    const values = this.schemas.flatMap((schema) => own(schema) ?? (schema.type === "null" ? [null] : []));
    return this.schemas.some(own) && (!isOpen || !(this.keyword("anyOf") ?? this.keyword("oneOf")))
      ? values
      : undefined;
  }

  get names() {
    return [...new Set(this.schemas.flatMap((schema) => Object.keys(schema.properties ?? {})))];
  }

  requires(name) {
    const records = this.schemas.filter((schema) => Object.hasOwn(schema.properties ?? {}, name));
    return records.length > 0 && records.every((schema) => schema.required?.includes(name));
  }

  property(name) {
    const own = (schema) => (Object.hasOwn(schema.properties ?? {}, name) ? schema.properties[name] : null);
    const named = this.schemas.map(own).filter(Boolean);
    if (named.length) return new SchemaView(this.root, named);
    // The key of an additional property is data, and a title shared by all keys would hide it.
    const shared = this.schemas.map((schema) => ({ allOf: [schema.additionalProperties] }));
    return new SchemaView(this.root, shared);
  }

  item(place) {
    return new SchemaView(
      this.root,
      this.schemas.map((schema) => schema.prefixItems?.[place] ?? schema.items),
    );
  }

  #expand(schema, depth) {
    if (!schema || typeof schema !== "object" || depth > MAX_DEPTH) return [];
    const steps = schema.$ref?.startsWith("#") ? schema.$ref.split("/").slice(1) : null;
    const target = steps?.reduce((at, step) => at?.[step.replaceAll("~1", "/").replaceAll("~0", "~")], this.root);
    const others = [target, schema.allOf, schema.anyOf, schema.oneOf].flat();
    return [schema, ...others.flatMap((other) => this.#expand(other, depth + 1))];
  }
}

/** The keyword's text, if all alternatives agree on it. Otherwise any one of them could be the wrong one. */
function commonKeyword(schemas, keyword) {
  const found = new Set(schemas.map((schema) => schema?.[keyword]).filter((text) => typeof text === "string"));
  return found.size === 1 ? [...found][0] : undefined;
}
